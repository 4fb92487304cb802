"""Judges a proposed answer: it ends the run, or goes back to the model with the reasons."""

from contextlib import nullcontext
from typing import Any

from ..answer.finishing import Finishing, Proposal
from ..answer.guardrails import Verdict, verdict_of
from ..answer.output import InvalidAnswer
from ..answer.text_calls import call_in_text
from ..errors import RunConflict
from ..events import (
    OK_STATUSES,
    AnswerRejected,
    ApprovalDecided,
    CallWaiting,
    ModelResponded,
    RejectionCause,
    Status,
    TextDelta,
)
from ..messages import Media, ToolCall
from ..redaction import MARK
from ..tasks import together
from .budget import LimitHit, refuse_overspent
from .context import Run
from .nesting import Scope
from .state import State


class _Rejected(Exception):
    def __init__(self, cause: RejectionCause, feedback: str) -> None:
        self.event = AnswerRejected(cause, feedback)


async def judge_answer(run: Run) -> None:
    response = run.state.response
    assert response
    if response.finish == "refusal":
        run.end("refused", "The model or its provider refused to answer.")
        return
    try:
        if response.finish == "length":
            _cut_off(run, response)
        else:
            await _weigh(run, response)
    except _Rejected as rejected:
        await run.record(rejected.event)


def _cut_off(run: Run, response: ModelResponded) -> None:
    if run.state.requested and (limit := run.state.requested.clamped_by):
        raise LimitHit(limit, f"The reply was cut off where the run's limit on {limit} ran out.")
    if response.cut_in_call:
        advice = "Call again with shorter arguments, or do the work in several smaller calls."
        _retry(run, "cut_off", 1, f"Your reply was cut off at the token limit, so none of its calls was made. {advice}")
    run.end("truncated", "The reply was cut off at the model's token limit. Raise max_tokens.")


async def _weigh(run: Run, response: ModelResponded) -> None:
    settings, finishing = run.plan.settings, run.plan.finishing
    rules = finishing.completion.grading
    call = next(iter(run.state.conversation.open_calls.values()), None)  # Only finishing calls are still open.
    text = response.message.answer
    _check_siblings(run, response)
    if not call and (name := _called_in_text(run, text)):
        feedback = f"You wrote a call of {name} as text, so it was not made. Call the tool, or answer in words."
        _retry(run, "output", settings.output_retries, feedback)
        return run.end("failed", f"The model wrote a call of {name} as text. Check the server's support for tools.")
    if not call and finishing.completion.grade(text, signalled=False, confidence=None).status == "low_confidence":
        _retry(run, "completion", rules.on_low.max_retries, f"The task is not finished. {finishing.instruction}")
        return run.end("low_confidence", "The model never signalled that the task was complete.", confidence=0.0)
    try:
        if not (call or text.strip() or any(isinstance(part, Media) for part in response.message.content)):
            raise InvalidAnswer("The reply is empty.")
        proposal = finishing.from_call(call) if call else finishing.from_text(text)
        if finishing.output and run.saw_the_mark and MARK in proposal.text:
            raise InvalidAnswer(f"It holds {MARK}, which stands for a secret that you cannot pass on.")
        if proposal.confidence is None and run.state.rejections["confidence"]:
            raise InvalidAnswer("It has no confidence, and the last one was too low.")
    except InvalidAnswer as error:
        _retry(run, "output", settings.output_retries, f"The result is not valid: {error} {finishing.instruction}")
        return run.end("failed", f"The model gave no valid result: {error}")
    return await _conclude(run, proposal, proposal.text if call else text)


def _called_in_text(run: Run, text: str) -> str | None:
    tool = run.plan.finishing.tool
    # An output type with a field called `name` may rightly look like a call.
    if run.plan.settings.tool_choice == "none" or (tool and "name" in tool.schema.get("properties", ())):
        return None
    return call_in_text(text, {*run.offered(), *([tool.name] if tool else [])})


async def _conclude(run: Run, proposal: Proposal, graded_text: str) -> None:
    completion, confidence = run.plan.finishing.completion, proposal.confidence
    status, escalate_to = completion.grade(graded_text, signalled=proposal.signalled, confidence=confidence)
    wait_id = f"answer_{run.state.turns}"
    if isinstance(decided := run.decision(wait_id), ApprovalDecided):
        return _obey(run, decided, proposal)
    if status == "low_confidence":
        on_low = completion.grading.on_low
        advice = on_low.feedback or "Check your work, with the tools if they help, and finish again."
        _retry(run, "confidence", on_low.max_retries, f"A confidence of {confidence:.2f} is too low. {advice}")
    verdict = await check_guardrails(run, proposal)
    if verdict.action == "retry":
        feedback = f"The answer was rejected:\n{verdict.reasons}\nGive a whole new answer that fixes this."
        _retry(run, "guardrail", run.plan.settings.guardrail_retries, feedback)
    reason = ""
    if not verdict.passed:
        status = "escalated" if verdict.action == "escalate" else "failed"
        reason = f"The answer did not pass its guardrails:\n{verdict.reasons}"
    elif status not in OK_STATUSES or status == "flagged_for_review":
        reason = f"The model's confidence was {confidence:.2f}." + (
            f" Escalate to {escalate_to}." if escalate_to else ""
        )
    if status == "escalated" and run.family.log:
        return run.note(CallWaiting(wait_id, "answer", "", {}, reason, proposal.text))
    if status in OK_STATUSES:
        return _accept(run, status, reason, proposal)
    return run.end(status, reason, proposal.text if verdict.passed else None, confidence)


def _obey(run: Run, decision: ApprovalDecided, proposal: Proposal) -> None:
    """A person has read an escalated answer."""
    if decision.approved:
        return _accept(run, "explicit_completion" if proposal.signalled else "natural_completion", "", proposal)
    if decision.note:
        raise _Rejected("person", f"A person rejected the answer: {decision.note}")
    return run.end("failed", "A person rejected the answer.", confidence=proposal.confidence)


def _accept(run: Run, status: Status, reason: str, proposal: Proposal) -> None:
    refuse_overspent(run)
    run.output = proposal.output
    if (show := run.reader) and proposal.text and (run.plan.holds_answers or proposal.signalled):
        show(TextDelta(proposal.text))
    run.end(status, reason, proposal.text, proposal.confidence)


def saved_output(state: State, finishing: Finishing) -> Any:
    """The output of a run that was saved as ok, in the caller's type."""
    if not (state.response and state.ended and state.ended.status in OK_STATUSES):
        return None
    call = next(iter(state.conversation.open_calls.values()), None)
    try:
        return (finishing.from_call(call) if call else finishing.from_text(state.response.message.answer)).output
    except InvalidAnswer as error:
        if finishing.output and (restored := finishing.output.restore(state.ended.answer or "")) is not None:
            return restored
        raise RunConflict(
            f"The saved result of the run {state.started.run_id!r} no longer fits the output type: {error}"
        ) from None


def _check_siblings(run: Run, response: ModelResponded) -> None:
    """An answer that was written beside other calls took for granted that they would work."""
    calls = run.state.calls
    finishing: list[ToolCall] = list(run.state.conversation.open_calls.values())
    if any(call not in finishing and calls.failed_this_turn(call) for call in response.tool_calls):
        raise _Rejected("other_calls", "Not accepted: another call in this turn failed. Read its result first.")
    if len({repr(call.arguments) for call in finishing}) > 1:
        raise _Rejected("other_calls", "Not accepted: there was more than one result. Give one, in one call.")


def _retry(run: Run, cause: RejectionCause, allowed: int, feedback: str) -> None:
    """Send the answer back, unless the retries for this cause are used up."""
    if run.state.rejections[cause] < allowed:
        raise _Rejected(cause, feedback)


async def check_guardrails(run: Run, proposal: Proposal) -> Verdict:
    """Run them all, at once, and record each one's event in order."""
    guards = run.plan.guards
    async with Scope(run) if guards else nullcontext():
        reasons = await together([guard.breach(run, proposal) for guard in guards]) if guards else []
    verdict = verdict_of([(guard.rule, reason) for guard, reason in zip(guards, reasons, strict=True)])
    for event in verdict.events:
        run.note(event)
    return verdict
