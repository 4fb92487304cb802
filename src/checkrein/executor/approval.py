"""Asks a person: through the caller's function, at the terminal, or by pausing the run."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .._base.concurrency import call_user_code
from .._base.errors import Pause
from .._base.forms import answer_text
from .._base.terminal import answer_at_terminal, approve_at_terminal, has_terminal
from ..state.recorder import Recorder
from ..types.events import ApprovalDecided, ApprovalRequested, QuestionAnswered, QuestionAsked
from ..types.messages import ToolCall


@dataclass(frozen=True)
class Approver:
    """The ways to reach a person. With no handler, a run that can pause does, and any other asks at the terminal."""

    on_approval: Callable[[ApprovalRequested], Any] | None = None
    on_prompt: Callable[[QuestionAsked], Any] | None = None

    def under(self, parent: Approver | None) -> Approver:
        """A sub-agent uses its parent's handlers where it has none."""
        return Approver(self.on_approval or parent.on_approval, self.on_prompt or parent.on_prompt) if parent else self

    async def request_approval(self, recorder: Recorder, call: ToolCall, reason: str) -> str | None:
        """None if a person approves this call with these arguments; otherwise, what to tell the model."""
        if isinstance(decided := recorder.state.waiting.decisions.get(call.id), ApprovalDecided):
            return None if decided.approved else _refusal(decided.note)
        if not self.on_approval and recorder.shared.log.can_pause:
            raise Pause("approval", reason)
        if not (self.on_approval or has_terminal()):
            return f"{reason} It needs a person's approval, and nobody can be asked."
        async with recorder.shared.asking:
            await recorder.record(request := ApprovalRequested(call.id, call.name, call.arguments, reason))
            try:
                answer = await call_user_code(self.on_approval or approve_at_terminal, copy.deepcopy(request))
            except Exception as error:
                answer = f"Asking failed with {type(error).__name__}."
            note = answer if isinstance(answer, str) else ""
            recorder.note(ApprovalDecided(call.id, answer is True, note))  # Only True: the text "no" is true as well.
        return None if answer is True else _refusal(note)

    def can_ask_now(self, recorder: Recorder) -> bool:
        """Whether a question can be answered without a pause."""
        return bool(self.on_prompt) or (has_terminal() and not recorder.shared.log.can_pause)

    async def ask(self, recorder: Recorder, question: QuestionAsked) -> str | None:
        """What the person said; None if there was no reply."""
        decided = None if question.server else recorder.state.waiting.decisions.get(question.call_id)
        if isinstance(decided, QuestionAnswered):
            return decided.answer
        if decided and not decided.approved:
            return None
        if not self.can_ask_now(recorder):
            raise Pause("question", question.message)
        async with recorder.shared.asking:
            await recorder.record(question)
            answer = None
            try:
                answer = await call_user_code(self.on_prompt or answer_at_terminal, question)
            finally:
                recorder.note(
                    QuestionAnswered(question.call_id, answer := None if answer is None else answer_text(answer))
                )
        return answer


def _refusal(note: str) -> str:
    return f"A person did not approve it. {note}".strip()
