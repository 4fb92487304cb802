"""The settings that shape a model's requests."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, SecretStr, model_validator

from .._base.options import Amount, AnyCase, HttpUrl, Names, Number, Options, Seconds
from ..types.hosted import Hosted, WebSearch
from ..types.price import Price
from .extras import check_body, check_headers, settings_in

DEFAULT_MAX_TOKENS = 8192
CALL_MODES = ("auto", "required", "none")
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
_ROOM_TO_REASON = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16_384, "xhigh": 32_768, "max": 32_768}
_COMPARED = ("top_p", "seed", "reasoning_effort", "parallel_tool_calls", "extra_body")


def _mode_or_name(given: Any) -> Any:
    """A mode may be in any letter case, but a tool's name is exact."""
    return mode if isinstance(given, str) and (mode := given.strip().lower()) in CALL_MODES else given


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
    top_p: Annotated[Number, Field(ge=0, le=1)] | None = None
    seed: Annotated[int, Field(ge=-(2**63), lt=2**63)] | None = None
    tool_choice: Annotated[str, Field(min_length=1), BeforeValidator(_mode_or_name)] = "auto"
    parallel_tool_calls: bool | None = None
    output_mode: Annotated[Literal["tool", "native"], AnyCase] = "tool"
    stop_sequences: Names = ()
    extended_thinking: bool | None = None
    thinking_budget: Annotated[int, Field(ge=1)] | None = None
    reasoning_effort: Annotated[Effort, AnyCase] | None = None
    prompt_cache: bool = True
    extra_body: Annotated[dict[str, JsonValue], AfterValidator(check_body)] | None = Field(default=None, repr=False)
    extra_headers: Annotated[dict[str, str], AfterValidator(check_headers)] | None = Field(default=None, repr=False)
    price: Price | None = None
    network: Network = Field(default_factory=Network)

    @model_validator(mode="after")
    def _thinking_fits(self) -> Self:
        if self.thinking_budget and self.extended_thinking is False:
            raise ValueError("thinking_budget is set, but extended_thinking is false. Remove one")
        if self.thinking_budget and self.max_tokens and self.thinking_budget >= self.max_tokens:
            raise ValueError(f"thinking_budget ({self.thinking_budget}) must be below max_tokens ({self.max_tokens})")
        if self.reasoning_effort and self.thinking_budget:
            raise ValueError("reasoning_effort and thinking_budget both say how much to think. Remove one")
        if self.reasoning_effort and self.extended_thinking is (self.reasoning_effort == "none"):
            raise ValueError(f"reasoning_effort is {self.reasoning_effort!r}, against extended_thinking. Remove one")
        return self

    @model_validator(mode="after")
    def _extra_body_overrides_no_setting(self) -> Self:
        for path, name in settings_in(self.extra_body) if self.extra_body else ():
            if getattr(self, name) != ModelSettings.model_fields[name].default:
                raise ValueError(f"extra_body sets {path!r}, and so does {name}. Remove one")
        return self

    @property
    def hosted_tools(self) -> tuple[WebSearch | Hosted, ...]:
        """The agent's tools that the provider runs."""
        return ()

    @property
    def has_own_tools(self) -> bool:
        """Whether the agent has any other tools, its output tool included."""
        return False

    @property
    def output_schema(self) -> dict[str, Any] | None:
        """The JSON Schema of the answer, if `output_mode` is `native`."""
        return None

    @property
    def chosen_tool(self) -> str | None:
        """The tool that `tool_choice` names, if it names one."""
        return None if self.tool_choice in CALL_MODES else self.tool_choice

    @property
    def forces_call(self) -> bool:
        """Whether the first reply must be a call."""
        return self.tool_choice not in ("auto", "none")

    @property
    def thinks(self) -> bool:
        """Whether the model is asked to reason, by a budget or by a level."""
        return bool(self.thinking_tokens) or self.reasoning_effort not in (None, "none")

    @property
    def room_to_reason(self) -> int:
        """What the default cap on the output allows for reasoning."""
        return _ROOM_TO_REASON.get(self.reasoning_effort or "", self.thinking_tokens)

    def for_replay(self) -> dict[str, Any]:
        """Further settings that a replay compares. Unset ones are left out, so that older exports still match."""
        given = {name: getattr(self, name) for name in _COMPARED if getattr(self, name) is not None}
        if self.extra_headers:  # Their values may be credentials, which differ between machines.
            given["extra_headers"] = sorted(self.extra_headers)
        if hosted := self.hosted_tools:
            given["hosted_tools"] = [tool.to_data() for tool in hosted]
        return given

    @property
    def thinking_tokens(self) -> int:
        """The budget to think with; 0 if thinking was not asked for."""
        return self.thinking_budget or (4096 if self.extended_thinking else 0)

    @property
    def effort(self) -> str:
        """How much to think, as a level, for models that take no token count."""
        if self.reasoning_effort:
            return self.reasoning_effort
        return "low" if self.thinking_tokens <= 2048 else "medium" if self.thinking_tokens <= 8192 else "high"
