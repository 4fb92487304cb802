"""What happens in a run. A run's state is a fold over these; each holds only what is new."""

import time
from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from .errors import FailureKind
from .messages import Finish, Media, Message, Outcome, ToolCall, Usage

Status = Literal[
    "natural_completion",
    "explicit_completion",
    "high_confidence",
    "flagged_for_review",
    "low_confidence",
    "escalated",
    "failed",
    "refused",
    "truncated",
    "max_turns_reached",
    "token_budget_exceeded",
    "cost_limit_reached",
    "duration_limit_reached",
    "paused",
    "cancelled",
]
OK_STATUSES = frozenset({"natural_completion", "explicit_completion", "high_confidence", "flagged_for_review"})


class Event(Struct, frozen=True, tag=True):
    """The base of every event. In JSON, `type` holds the class name."""

    def to_json(self) -> str:
        return msgspec.json.encode(self).decode()

    def to_dict(self) -> dict[str, Any]:
        return msgspec.json.decode(self.to_json(), type=dict[str, Any])


class TextDelta(Event, frozen=True):
    """A piece of the model's text. Deltas are live only: they are not kept in `Result.events`."""

    text: str


class ThinkingDelta(Event, frozen=True):
    """A piece of the model's reasoning."""

    text: str


class Recorded(Event, frozen=True, kw_only=True):
    """An event that is part of the run's record."""

    at: float = field(default_factory=time.time)


class RunStarted(Recorded, frozen=True):
    run_id: str
    model: str
    prompt: Message


class ModelRequested(Recorded, frozen=True):
    """A request is about to be sent."""

    turn: int


class ModelResponded(Recorded, frozen=True):
    message: Message
    finish: Finish
    usage: Usage
    cost_usd: float | None

    @property
    def text(self) -> str:
        return self.message.text

    @property
    def thinking(self) -> str:
        return self.message.thinking

    @property
    def tool_calls(self) -> list[ToolCall]:
        return self.message.tool_calls


class RequestFailed(Recorded, frozen=True):
    """A request ended without a whole reply. Drop the deltas that came since `ModelRequested`."""

    reason: str
    usage: Usage
    cost_usd: float | None


class RequestRetried(RequestFailed, frozen=True):
    """A request failed and will be sent again after `delay` seconds. Drop its deltas."""

    kind: FailureKind
    delay: float


class ToolStarted(Recorded, frozen=True):
    """A call has passed every check and is about to be made."""

    call_id: str
    name: str
    arguments: dict[str, Any]


class ToolFinished(Recorded, frozen=True):
    """A call has its result. A call that was refused has this event and no `ToolStarted`."""

    call_id: str
    name: str
    text: str
    """The whole result, even if the model saw less."""
    outcome: Outcome = "ok"
    media: tuple[Media, ...] = ()
    cut_at: int | None = None
    """How many characters the model saw, if not all."""


class RunEnded(Recorded, frozen=True):
    status: Status
    reason: str = ""
