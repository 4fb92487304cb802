"""What OpenRouter adds to Chat Completions."""

import math
import re

from msgspec.structs import replace

from ...types.hosted import WEB_SEARCH, WebSearch
from ...types.messages import Usage
from ..reply import Reply
from ..settings import ModelSettings
from .base import Json, count_of, present

_SEARCHES_NATIVELY = r"^~?(openai|google|x-ai|perplexity)/"
_TEXT_FIELDS = {"reasoning.text": "text", "reasoning.summary": "summary"}


def request_fields(settings: ModelSettings) -> Json:
    reasoning: Json | None = None
    if settings.thinking_budget:
        reasoning = {"max_tokens": settings.thinking_budget}
    elif settings.thinks or settings.reasoning_effort:
        reasoning = {"effort": settings.effort}
    # By default it routes to any provider of the model, and drops the fields that this one does not take.
    asked = settings.top_p, settings.seed, settings.reasoning_effort
    is_strict = settings.output_mode == "native" or any(value is not None for value in asked)
    return present(reasoning=reasoning, provider={"require_parameters": True} if is_strict else None)


def web_search(search: WebSearch, model: str) -> Json:
    parameters = present(
        max_uses=search.max_uses,
        allowed_domains=list(search.allowed_domains),
        excluded_domains=list(search.blocked_domains),
    )
    if parameters and re.search(_SEARCHES_NATIVELY, model):  # These vendors' own engines do not keep to every option.
        parameters["engine"] = "exa"
    return present(type="openrouter:web_search", parameters=parameters or None)


def with_bill(counted: Usage, usage: Json, reply: Reply) -> Usage:
    """The usage with its cost. The searches are noted in the reply, since this is all that is told of them."""
    used = usage.get("server_tool_use_details") or usage.get("server_tool_use") or {}
    if (searches := count_of(used.get("web_search_requests"))) and not reply.web_searches:
        reply.open_hosted(WEB_SEARCH, {}, used)
    reply.web_searches = searches or reply.web_searches
    cost = float(usage.get("cost") or 0)
    if usage.get("is_byok"):  # With the customer's own key, `cost` is only OpenRouter's fee.
        cost += float((usage.get("cost_details") or {}).get("upstream_inference_cost") or 0)
    return replace(counted, billed_usd=cost) if 0 < cost < math.inf else counted


def whole_details(fragments: list[Json]) -> list[Json]:
    """A signature covers a whole block of reasoning, which a stream delivers in fragments."""
    details: list[Json] = []
    for fragment in fragments:
        field, last = _TEXT_FIELDS.get(fragment.get("type", "")), details[-1] if details else {}
        if field and not last.get("signature") and all(last.get(it) == fragment.get(it) for it in ("type", "index")):
            details[-1] = last | present(**fragment) | {field: (last.get(field) or "") + (fragment.get(field) or "")}
        else:
            details.append(fragment)
    return details
