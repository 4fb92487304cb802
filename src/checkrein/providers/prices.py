"""Dollars for tokens, from the caller's price or the offline list of `genai-prices`."""

import contextlib
import ipaddress
from collections.abc import Callable
from urllib.parse import urlsplit

from ..messages import Usage
from ..settings import Price

Cost = Callable[[Usage], float]


def fixed_cost(price: Price) -> Cost:
    read = price.input if price.cached_input is None else price.cached_input
    write = price.input if price.cache_write is None else price.cache_write

    def cost(usage: Usage) -> float:
        fresh = usage.input_tokens - usage.cached_input_tokens - usage.cache_write_tokens
        cached = usage.cached_input_tokens * read + usage.cache_write_tokens * write
        return (fresh * price.input + cached + usage.output_tokens * price.output) / 1e6

    return cost


def listed_cost(model: str, price_list: str | None, url: str | None) -> Cost | None:
    """The price where the requests go (Azure, Bedrock, OpenRouter) if that is listed, or else the vendor's own."""
    if url and _is_local(url):
        url = None
    if not (url or price_list):
        return None  # The list is slow to load.
    import genai_prices
    from genai_prices.data_snapshot import get_snapshot

    for provider_id, api_url in ((None, url), (price_list, None)):
        if provider_id or api_url:
            with contextlib.suppress(LookupError):
                provider, listed = get_snapshot().find_provider_model(model, None, provider_id, api_url)
                break
    else:
        return None

    def cost(usage: Usage) -> float:
        counts = genai_prices.Usage(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cached_input_tokens,
            cache_write_tokens=usage.cache_write_tokens,
            cache_write_1h_tokens=usage.cache_write_1h_tokens,
        )
        return float(listed.calc_price(counts, provider).total_price)

    return cost


def _is_local(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_private
    except ValueError:
        return "." not in host
