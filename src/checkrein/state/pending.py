"""The part of the fold that knows what a run is waiting for, and what people have decided."""

from typing import Any

from ..types.events import (
    ApprovalDecided,
    ApprovalRequested,
    ApprovalWithdrawn,
    CallResolved,
    CallWaiting,
    QuestionAnswered,
    Recorded,
    ToolStarted,
)

IN_DOUBT = "The call was in flight when the run stopped, so it may or may not have taken effect."
TOOL_CHANGED = "The tool has changed since this call was first put up for approval."


class Waiting:
    def __init__(self) -> None:
        self.calls: dict[str, CallWaiting] = {}
        self.asked: dict[str, str] = {}
        """Calls that were put up for approval, and why."""
        self.arguments: dict[str, dict[str, Any]] = {}
        """The arguments that each call was put to a person with, or was made with."""
        self.decisions: dict[str, ApprovalDecided | QuestionAnswered] = {}
        self.resolutions: dict[str, CallResolved] = {}
        self.definitions: dict[str, str] = {}
        """For each call whose approval was withdrawn, the tool that a new one is for."""

    def apply(self, event: Recorded) -> None:
        if isinstance(event, CallWaiting | ApprovalRequested | ToolStarted):
            self.arguments[event.call_id] = event.arguments
        match event:
            case CallWaiting():
                self.calls[event.call_id] = event
                if event.kind == "approval":
                    self.asked[event.call_id] = event.message
            case ApprovalRequested():
                self.asked[event.call_id] = event.reason
            case ApprovalDecided() | QuestionAnswered(answer=str()):
                self.decisions[event.call_id] = event
            case ApprovalWithdrawn():
                self.definitions[event.call_id] = event.definition
                self.decisions.pop(event.call_id, None)
                self.resolutions.pop(event.call_id, None)
                if event.call_id in self.asked:
                    self.asked[event.call_id] = TOOL_CHANGED
            case CallResolved():
                self.resolutions[event.call_id] = event
            case ToolStarted():  # A person's permission to retry covers one attempt.
                self.resolutions.pop(event.call_id, None)

    def is_approved(self, call_id: str) -> bool:
        return isinstance(decision := self.decisions.get(call_id), ApprovalDecided) and decision.approved

    def is_decided(self, wait: CallWaiting) -> bool:
        if wait.kind == "unknown":
            return wait.call_id in self.resolutions
        return (decision := self.decisions.get(wait.call_id)) is not None and (
            wait.kind != "question" or isinstance(decision, QuestionAnswered) or not decision.approved
        )
