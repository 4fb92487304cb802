"""The part of the fold that knows what a run is waiting for, and what people have decided."""

import shlex
from typing import Any

from msgspec import Struct

from ..events import (
    ApprovalDecided,
    ApprovalRequested,
    CallResolved,
    CallWaiting,
    QuestionAnswered,
    Recorded,
    ToolStarted,
    WaitKind,
)

IN_DOUBT = "The call was in flight when the run stopped, so it may or may not have taken effect."


class Wait(Struct, frozen=True):
    """Something that a person must decide before a run can go on."""

    call: str
    """What `approve`, `deny` and `resolve` take to name it."""
    kind: WaitKind
    name: str
    arguments: dict[str, Any]
    message: str
    answer: str | None = None
    """For an escalated answer, its text."""
    decided: bool = False

    @property
    def needs(self) -> str:
        return "resolve" if self.kind == "unknown" else "approve or deny"

    def commands(self, run_id: str, options: str = "") -> list[str]:
        """The commands that answer it; any one of them."""
        answers = [("approve", " --answer TEXT" * (self.kind == "question")), ("deny", "")]
        if self.kind == "unknown":
            answers = [("resolve", f" --{flag}") for flag in ("happened", "retry", "abort")]
        return [command(verb, options + flag, run_id, self.call) for verb, flag in answers]


def command(verb: str, options: str, run_id: str, *more: str) -> str:
    """A command to paste. An id may look like an option."""
    target = shlex.join([run_id, *more])
    return f"checkrein {verb}{options} -- {target}" if run_id.startswith("-") else f"checkrein {verb} {target}{options}"


class Waiting:
    def __init__(self) -> None:
        self.calls: dict[str, CallWaiting] = {}
        self.asked: dict[str, str] = {}
        """Calls that were put up for approval, and why."""
        self.decisions: dict[str, ApprovalDecided | QuestionAnswered] = {}
        self.resolutions: dict[str, CallResolved] = {}

    def apply(self, event: Recorded) -> None:
        match event:
            case CallWaiting():
                self.calls[event.call_id] = event
                if event.kind == "approval":
                    self.asked[event.call_id] = event.message
            case ApprovalRequested():
                self.asked[event.call_id] = event.reason
            case ApprovalDecided() | QuestionAnswered(answer=str()):
                self.decisions[event.call_id] = event
            case CallResolved():
                self.resolutions[event.call_id] = event
            case ToolStarted():  # Leave to retry is good for one attempt.
                self.resolutions.pop(event.call_id, None)

    def is_approved(self, call_id: str) -> bool:
        return isinstance(decision := self.decisions.get(call_id), ApprovalDecided) and decision.approved

    def is_decided(self, wait: CallWaiting) -> bool:
        if wait.kind == "unknown":
            return wait.call_id in self.resolutions
        return (decision := self.decisions.get(wait.call_id)) is not None and (
            wait.kind != "question" or isinstance(decision, QuestionAnswered) or not decision.approved
        )


class HandedOver(BaseException):
    """The run has stopped between two steps, and has recorded no ending."""


class Pause(BaseException):
    """A call must wait for a person. It is no `Exception`, so that no tool reports it as its failure."""

    def __init__(self, kind: WaitKind, message: str) -> None:
        self.kind: WaitKind = kind
        self.message = message
