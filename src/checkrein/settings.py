"""An agent's settings, as both Python and agent files give them."""

from typing import Annotated, Literal, Self

from pydantic import Field, SecretStr, model_validator

from .validation import AnyCase, HttpUrl, Names, Number, Options, Seconds

Rate = Annotated[Number, Field(ge=0)]


class Price(Options):
    """US dollars per million tokens."""

    input: Rate
    output: Rate
    cached_input: Rate | None = None
    """Input read from the provider's cache. Defaults to `input`."""
    cache_write: Rate | None = None
    """Input written to the provider's cache. Defaults to `input`."""


class Network(Options):
    """How long a model request may take, in seconds, and how often it is repeated."""

    connect_timeout: Seconds = 10
    idle_timeout: Seconds = 300
    """The longest silence. A reasoning model can say nothing for minutes."""
    total_timeout: Seconds = 1800
    """The longest single request."""
    retries: Annotated[int, Field(ge=0, le=100)] = 4
    """How often one request is repeated."""
    max_retry_wait: Annotated[Number, Field(ge=0)] = 120
    """The most time spent waiting between the repeats of one request."""


class Settings(Options):
    """The settings that are plain data."""

    system: str | None = None
    """The system prompt."""
    base_url: HttpUrl | None = None
    """Where the provider's API is, as that vendor's SDK would take it."""
    api_key: SecretStr | None = None
    """Replaces the provider's environment variable."""
    max_turns: Annotated[int, Field(ge=1, le=100)] = 10
    """The most model calls in one run."""
    max_tokens: Annotated[int, Field(ge=1)] | None = None
    """The most output tokens of one model call, thinking included."""
    temperature: Annotated[Number, Field(ge=0, le=2)] | None = None
    tool_choice: Annotated[Literal["auto", "required", "none"], AnyCase] = "auto"
    """`required` makes the model start with a tool call; `none` forbids calls."""
    stop_sequences: Names = ()
    extended_thinking: bool | None = None
    """Ask the model to reason, and to show it."""
    thinking_budget: Annotated[int, Field(ge=1)] | None = None
    """Tokens to think with. Turns `extended_thinking` on."""
    prompt_cache: bool = True
    """Ask for prompt caching, on providers that must be asked."""
    max_result_chars: Annotated[int, Field(ge=200)] = 50_000
    """The most of one tool result that the model sees."""
    price: Price | None = None
    """Replaces the built-in price list."""
    network: Network = Field(default_factory=Network)

    @model_validator(mode="after")
    def _thinking_fits(self) -> Self:
        if self.thinking_budget and self.extended_thinking is False:
            raise ValueError("thinking_budget is set, but extended_thinking is false. Remove one")
        if self.thinking_budget and self.max_tokens and self.thinking_budget >= self.max_tokens:
            raise ValueError(f"thinking_budget ({self.thinking_budget}) must be below max_tokens ({self.max_tokens})")
        return self

    @property
    def thinking_tokens(self) -> int:
        """The budget to think with; 0 if thinking was not asked for."""
        return self.thinking_budget or (4096 if self.extended_thinking else 0)

    @property
    def effort(self) -> str:
        """The budget as a level, for models that take no token count."""
        return "low" if self.thinking_tokens <= 2048 else "medium" if self.thinking_tokens <= 8192 else "high"
