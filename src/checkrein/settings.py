"""An agent's settings, as both Python and agent files give them."""

import os
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, SecretStr, field_validator, model_validator

from .answer.completion import Completion
from .answer.guardrails import AnyGuardrail
from .providers.prices import Price
from .redaction import SHORTEST_SECRET
from .remote.gate import Preflight, preflight_shorthand
from .validation import AnyCase, HttpUrl, Names, Number, Options, Seconds, shorthand

DEFAULT_MAX_TOKENS = 8192
DEFAULT_MAX_TURNS = 10
REQUESTS_PER_TURN = 25
"""Unless limits.max_requests is set, a run and its sub-agents may make this many requests for each turn allowed."""

Count = Annotated[int, Field(ge=0)]
Amount = Annotated[Number, Field(ge=0)]


class Network(Options):
    """How long a model request may take, in seconds, and how often it is repeated. A time of None is no limit."""

    connect_timeout: Seconds | None = 10
    idle_timeout: Seconds | None = 300
    """The longest silence. A reasoning model can say nothing for minutes."""
    total_timeout: Seconds | None = 1800
    """The longest single request."""
    retries: Annotated[int, Field(ge=0, le=100)] = 4
    """How often one request is repeated."""
    max_retry_wait: Amount | None = 120
    """The most time spent waiting between the repeats of one request."""


class OnLimitReached(Options):
    action: Annotated[Literal["complete_partial", "fail", "escalate"], AnyCase] = "complete_partial"
    """The run ends with the limit's own status, as failed, or as escalated."""
    message: str | None = None
    """Put at the start of the result's reason."""
    save_progress: bool = True
    """Always true: the result holds all the work and usage."""

    @model_validator(mode="after")
    def _keeps_progress(self) -> Self:
        if not self.save_progress:
            raise ValueError("save_progress cannot be turned off: a result always holds the work so far")
        return self


class Limits(Options):
    """Limits on one run, its retries, judges and sub-agents included. None is no limit, and 0 allows nothing."""

    max_turns: Count | None = DEFAULT_MAX_TURNS
    """The run's own model calls."""
    max_requests: Count | None = REQUESTS_PER_TURN * DEFAULT_MAX_TURNS
    """The model calls of the run and of every agent below it. By default, 25 times the highest limit on turns."""
    max_tokens: Count | None = None
    """Input plus output."""
    max_cost_usd: Amount | None = None
    """A ceiling that is never passed."""
    max_duration_secs: Amount | None = None
    """How long the run may take, not counting a pause."""
    on_limit_reached: Annotated[OnLimitReached, shorthand("action", OnLimitReached)] = Field(
        default_factory=OnLimitReached
    )


def _one_or_many(given: Any) -> Any:
    return [given] if isinstance(given, Options | dict) or callable(given) else given


def _one_or_many_secrets(given: Any) -> Any:
    return [given] if isinstance(given, str | SecretStr) else given


class Settings(Options):
    """The settings that are plain data."""

    elsewhere: ClassVar = {
        "token_budget": " Use limits.max_tokens.",
        "scope": " Name the built-ins in `tools`.",
        "system_prompt": " Use `system`.",
        "deps_type": " Give a run its `context`.",
        "instructions": " Use `system`.",
        "output_type": " Use `output`.",
        "structured": " Use `output`.",
    }

    name: str | None = None
    """The agent's name as another agent's tool, and on a worker."""
    description: str | None = None
    """What another agent is told of this one."""
    system: str | None = None
    """The system prompt."""
    base_url: HttpUrl | None = Field(None, repr=False)  # It may hold a password.
    """Where the provider's API is, as that vendor's SDK would take it."""
    api_key: SecretStr | None = None
    """Replaces the provider's environment variable."""
    secrets: Annotated[
        tuple[Annotated[SecretStr, Field(min_length=SHORTEST_SECRET)], ...],
        BeforeValidator(_one_or_many_secrets, str | list[str]),
    ] = ()
    """Further values to redact, beyond the keys, tokens and passwords that are recognised."""
    max_turns: Annotated[int, Field(ge=1, le=100)] | None = DEFAULT_MAX_TURNS
    """The most model calls in one run; None is no limit. If limits.max_turns is set too, the lower holds."""
    max_tokens: Annotated[int, Field(ge=1)] | None = None
    """The most output tokens of one model call, thinking included."""
    temperature: Annotated[Number, Field(ge=0, le=2)] | None = None
    tool_choice: Annotated[Literal["auto", "required", "none"], AnyCase] = "auto"
    """`required` makes the model start with a tool call; `none` forbids calls."""
    stop_sequences: Names = ()
    extended_thinking: bool | None = None
    """Ask the model to reason, and to show it. False also switches off DeepSeek's and Gemini 2.5 Flash's."""
    thinking_budget: Annotated[int, Field(ge=1)] | None = None
    """Tokens to think with. Turns `extended_thinking` on."""
    prompt_cache: bool = True
    """Ask for prompt caching, on providers that must be asked."""
    max_result_chars: Annotated[int, Field(ge=200)] | None = 50_000
    """The most of one tool result that the model sees; None is all of it."""
    price: Price | None = None
    """Replaces the built-in price list."""
    network: Network = Field(default_factory=Network)
    limits: Limits = Field(default_factory=Limits)
    completion: Annotated[Completion, shorthand("mode", Completion)] | None = None
    guardrails: Annotated[tuple[AnyGuardrail, ...], BeforeValidator(_one_or_many)] = ()
    guardrail_retries: Annotated[int, Field(ge=0)] = 2
    """How often an answer that a guardrail rejects goes back to the model."""
    output_retries: Annotated[int, Field(ge=0)] = 2
    """How often a result of the wrong type goes back to the model."""
    ask: Names = ()
    """Built-ins, functions and agents that need a person's approval for every call."""
    root: Path | None = None
    """The folder that the file tools stay in. By default, the working folder."""
    protect: tuple[Path, ...] = ()
    """Files and folders, from the root, that write and edit may not change."""
    preflight: Annotated[Preflight, BeforeValidator(preflight_shorthand, str | Preflight)] | None = None
    lock: Path | None = None
    """Where the servers' definitions are pinned. For an agent file, checkrein.lock beside it."""
    journal: str | None = Field(default=None, repr=False)
    """The SQLite file or postgresql:// URL that runs are saved in. The command line has a default."""
    lease_seconds: Seconds = 30
    """How long a run stays reserved for a process that has stopped answering."""
    trace_content: bool = False
    """Put prompts, replies, arguments and results in OpenTelemetry spans."""
    depth_limit: Annotated[int, Field(ge=1, le=10)] = 3
    """How many levels of agents spawn_agent may make, this one included."""

    @model_validator(mode="after")
    def _thinking_fits(self) -> Self:
        if self.thinking_budget and self.extended_thinking is False:
            raise ValueError("thinking_budget is set, but extended_thinking is false. Remove one")
        if self.thinking_budget and self.max_tokens and self.thinking_budget >= self.max_tokens:
            raise ValueError(f"thinking_budget ({self.thinking_budget}) must be below max_tokens ({self.max_tokens})")
        return self

    @field_validator("journal", mode="before")
    @classmethod
    def _as_text(cls, journal: Any) -> Any:
        return os.fspath(journal) if isinstance(journal, os.PathLike) else journal

    @property
    def turn_limit(self) -> int | None:
        """The lower of the two limits on turns that were set, or else the default."""
        given = [it.max_turns for it in (self, self.limits) if "max_turns" in it.model_fields_set]
        return min((turns for turns in given if turns is not None), default=None if given else DEFAULT_MAX_TURNS)

    @property
    def thinking_tokens(self) -> int:
        """The budget to think with; 0 if thinking was not asked for."""
        return self.thinking_budget or (4096 if self.extended_thinking else 0)

    @property
    def effort(self) -> str:
        """The budget as a level, for models that take no token count."""
        return "low" if self.thinking_tokens <= 2048 else "medium" if self.thinking_tokens <= 8192 else "high"
