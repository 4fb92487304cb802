"""Asking a person: through the caller's function, or else at the terminal."""

import copy
from collections.abc import Callable
from typing import Any

from ..errors import SetupError
from ..events import ApprovalDecided, ApprovalRequested, QuestionAnswered, QuestionAsked
from ..messages import ToolCall
from ..terminal import ask_at_terminal, has_terminal, inert, shown_arguments
from ..threads import call_user_code
from .context import Run
from .plan import Plan
from .waits import Pause


def require_person(plan: Plan, *, approves: bool = False, answers: bool = False) -> None:
    """Refuse an agent that could come to need a person and reach none. Sub-agents may use their parents' functions."""
    approves, answers = approves or bool(plan.on_approval), answers or bool(plan.on_prompt)
    if plan.asks_approval and not (approves or has_terminal()):
        raise SetupError(
            "A tool has `ask` set, but nobody can be asked. Pass on_approval or a journal, or run in a terminal."
        )
    if plan.asks_questions and not (answers or has_terminal()):
        raise SetupError("The tool `prompt` has nobody to ask. Pass on_prompt or a journal, or run in a terminal.")
    for below in plan.sub_agents.values():
        require_person(below, approves=approves, answers=answers)


def _nearest(run: Run, handler: str) -> Callable[..., Any] | None:
    return next(filter(None, [getattr(one.plan, handler) for one in run.lineage]), None)


def _at_terminal(run: Run) -> bool:
    """A server that was started from a terminal must not wait there, so with a journal only the command line asks."""
    return (run.lineage[-1].plan.asks_at_terminal or not run.family.log) and has_terminal()


async def refusal_of(run: Run, call: ToolCall, reason: str) -> str | None:
    """None if a person approves this call with these arguments; otherwise, what to tell the model."""
    if isinstance(decided := run.decision(call.id), ApprovalDecided):
        return None if decided.approved else _refusal(decided.note)
    handler = _nearest(run, "on_approval")
    if not (handler or _at_terminal(run)):
        if run.family.log:
            raise Pause("approval", reason)
        return f"{reason} It needs a person's approval, and nobody can be asked."
    async with run.family.asking:
        await run.record(request := ApprovalRequested(call.id, call.name, call.arguments, reason))
        answer: Any
        try:
            if handler:
                answer = await call_user_code(handler, copy.deepcopy(request))
            else:
                question = f"{reason}\n  {call.name} {shown_arguments(call.arguments)}\nAllow it? [y/N] "
                answer = (await ask_at_terminal(question) or "").strip().lower() in ("y", "yes")
        except Exception as error:
            answer = f"Asking failed with {type(error).__name__}."
        note = answer if isinstance(answer, str) else ""
        run.note(ApprovalDecided(call.id, answer is True, note))  # Only True: the text "no" is true as well.
    return None if answer is True else _refusal(note)


def _refusal(note: str) -> str:
    return f"A person did not approve it. {note}".strip()


async def answer_to(run: Run, call: ToolCall, message: str, default: str | None) -> str | None:
    """What the person said; None if there was no reply."""
    decided = run.decision(call.id)
    if isinstance(decided, QuestionAnswered):
        return decided.answer
    if decided and not decided.approved:
        return None
    handler = _nearest(run, "on_prompt")
    if not (handler or _at_terminal(run)):
        raise Pause("question", message)
    async with run.family.asking:
        await run.record(question := QuestionAsked(call.id, message, default))
        answer = None
        try:
            if handler:
                answer = await call_user_code(handler, question)
            else:
                answer = await ask_at_terminal(
                    inert(f"The agent asks: {message}{f' [{default}]' if default else ''}\n> ")
                )
        finally:
            run.note(QuestionAnswered(call.id, answer := None if answer is None else str(answer)))
    return answer
