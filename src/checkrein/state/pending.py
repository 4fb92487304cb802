"""The part of the fold that knows what a run is waiting for, and what people have decided."""

import time
from typing import Any

from ..types.events import (
    ApprovalDecided,
    ApprovalRequested,
    ApprovalWithdrawn,
    CallResolved,
    CallSuspended,
    CallWaiting,
    QuestionAnswered,
    QuestionAsked,
    Recorded,
    ToolFinished,
    ToolNotSent,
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
        self.suspended: dict[str, CallSuspended] = {}
        """Calls that stopped at a server's question."""
        self.replies: dict[str, ApprovalDecided | QuestionAnswered | None] = {}
        """What a person said to a server's question. It is kept apart from the call's approval."""
        self.deadlines: dict[str, float] = {}
        """When each wait that nobody has decided expires."""
        self.standing: set[str] = set()
        """Digests of the tools that a person has approved for the rest of the chat."""
        self._proposed: dict[str, dict[str, Any]] = {}
        """The arguments of each call that was sent with an approver's, as they were before."""
        self._at_rest: set[str] = set()
        """The suspended calls that have not been started again."""

    def apply(self, event: Recorded) -> None:
        if not hasattr(event, "call_id"):
            return
        self._track_arguments(event)
        self._track_deadline(event)
        match event:
            case CallWaiting():
                self.calls[event.call_id] = event
                if event.kind == "approval":
                    self.asked[event.call_id] = event.message
                    self.replies.pop(event.call_id, None)
            case ApprovalRequested():
                self.asked[event.call_id] = event.reason
                self.replies.pop(event.call_id, None)
            case CallSuspended():
                self.suspended[event.call_id], self.replies[event.call_id] = event, None
                self._at_rest.add(event.call_id)
            case QuestionAsked(server=str()):
                self.suspended.pop(event.call_id, None)
                self.replies[event.call_id] = None
            case ApprovalDecided() | QuestionAnswered() if event.call_id in self.replies:
                self.replies[event.call_id] = event
            case ApprovalDecided() | QuestionAnswered(answer=str()):
                self.decisions[event.call_id] = event
                if isinstance(event, ApprovalDecided) and event.standing:
                    self.standing.add(event.standing)
            case ApprovalWithdrawn():
                self.definitions[event.call_id] = event.definition or self.definitions.get(event.call_id, "")
                self.decisions.pop(event.call_id, None)
                self.resolutions.pop(event.call_id, None)
                if event.call_id in self.asked:
                    self.asked[event.call_id] = event.reason or TOOL_CHANGED
            case CallResolved():
                self.resolutions[event.call_id] = event
            case ToolStarted():  # A person's permission to retry covers one attempt.
                self.resolutions.pop(event.call_id, None)
                self._at_rest.discard(event.call_id)

    def _track_arguments(self, event: Recorded) -> None:
        if isinstance(event, ToolStarted) and event.edited:
            self._proposed.setdefault(event.call_id, self.arguments.get(event.call_id, event.arguments))
        if isinstance(event, CallWaiting | ApprovalRequested | ToolStarted):
            self.arguments[event.call_id] = event.arguments
        elif isinstance(event, ToolNotSent) and event.call_id in self._proposed:  # The edit can still lapse.
            self.arguments[event.call_id] = self._proposed.pop(event.call_id)

    def _track_deadline(self, event: Recorded) -> None:
        if isinstance(event, CallWaiting | ApprovalRequested) and event.deadline:
            self.deadlines[event.call_id] = event.deadline
        elif isinstance(event, CallWaiting | ApprovalDecided | QuestionAnswered | ApprovalWithdrawn | ToolFinished):
            self.deadlines.pop(event.call_id, None)

    def edit_of(self, call_id: str) -> dict[str, Any] | None:
        """The arguments that an approver gave in place of the call's. They go when the approval does."""
        return decision.arguments if isinstance(decision := self.decisions.get(call_id), ApprovalDecided) else None

    def is_edited(self, call_id: str) -> bool:
        """Whether the call has an approver's arguments, or has been sent with them."""
        return call_id in self._proposed or self.edit_of(call_id) is not None

    def has_lapsed(self, wait: CallWaiting) -> bool:
        """Whether its deadline has passed with no approval or answer."""
        said = self.replies.get(wait.call_id) or self.decisions.get(wait.call_id)
        is_granted = self.is_decided(wait) and not (isinstance(said, ApprovalDecided) and not said.approved)
        return bool(wait.deadline and wait.deadline <= time.time()) and not is_granted

    def can_continue(self, call_id: str) -> bool:
        """Whether a suspended call goes on with no repeat. On an older protocol, an answer makes the call again."""
        if call_id not in self._at_rest or not (suspended := self.suspended.get(call_id)):
            return False
        return bool(suspended.input_required) or not isinstance(self.replies.get(call_id), QuestionAnswered)

    def schema_for(self, wait: CallWaiting) -> dict[str, Any] | None:
        """What the answer must fit, if a server asks."""
        suspended = self.suspended.get(wait.call_id) if wait.kind == "question" else None
        return suspended.question.schema if suspended and suspended.question else None

    def is_approved(self, call_id: str) -> bool:
        return isinstance(decision := self.decisions.get(call_id), ApprovalDecided) and decision.approved

    def is_decided(self, wait: CallWaiting) -> bool:
        if wait.kind == "unknown":
            return wait.call_id in self.resolutions
        if wait.call_id in self.replies:
            return self.replies[wait.call_id] is not None
        return (decision := self.decisions.get(wait.call_id)) is not None and (
            wait.kind != "question" or isinstance(decision, QuestionAnswered) or not decision.approved
        )
