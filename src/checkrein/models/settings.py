"""The settings that shape a model's requests."""

from typing import Annotated, Literal, Self

from pydantic import Field, SecretStr, model_validator

from .._base.options import Amount, AnyCase, HttpUrl, Names, Number, Options, Seconds
from ..types.price import Price

DEFAULT_MAX_TOKENS = 8192


class Network(Options):
    """How long a model request may take, in seconds, and how often it is repeated. A time of None is no limit."""

    connect_timeout: Seconds | None = 10
    """The longest wait for a connection."""
    idle_timeout: Seconds | None = 300
    """The longest silence. A reasoning model can say nothing for minutes."""
    total_timeout: Seconds | None = 1800
    """The longest single request."""
    retries: Annotated[int, Field(ge=0, le=100)] = 4
    """How often one request is repeated."""
    max_retry_wait: Amount | None = 120
    """The most time spent waiting between the repeats of one request."""


class ModelSettings(Options):
    """The part of an agent's settings that a model reads. The docstring of `Agent` describes each."""

    base_url: HttpUrl | None = Field(default=None, repr=False)  # It may hold a password.
    api_key: SecretStr | None = None
    max_tokens: Annotated[int, Field(ge=1)] | None = None
    temperature: Annotated[Number, Field(ge=0, le=2)] | None = None
    tool_choice: Annotated[Literal["auto", "required", "none"], AnyCase] = "auto"
    stop_sequences: Names = ()
    extended_thinking: bool | None = None
    thinking_budget: Annotated[int, Field(ge=1)] | None = None
    prompt_cache: bool = True
    price: Price | None = None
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
