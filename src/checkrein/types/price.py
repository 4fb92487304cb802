"""The price of a model."""

from typing import Annotated

from pydantic import Field

from .._base.options import Number, Options

Rate = Annotated[Number, Field(ge=0)]
USUAL_SEARCH_RATE = 10.0


class Price(Options):
    """US dollars per million tokens."""

    input: Rate
    """Input that is not read from or written to the provider's cache."""
    output: Rate
    """Output, reasoning included."""
    cached_input: Rate | None = None
    """Input read from the provider's cache. Defaults to `input`."""
    cache_write: Rate | None = None
    """Input written to the provider's cache. Defaults to `input`."""
    web_search: Rate = USUAL_SEARCH_RATE
    """Dollars per thousand searches that the provider runs. The default is Anthropic's and OpenAI's fee."""
