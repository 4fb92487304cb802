"""The loop. Each step starts from the state, and changes it only by recording an event."""

import asyncio
from typing import Any

from ..errors import CheckreinError, DefinitionsChanged, EndpointDenied
from ..events import LimitReached, Status
from ..result import Result
from .ask import ask_model
from .budget import LIMIT_STATUSES, LimitHit
from .context import Run
from .door import call_tools
from .gatekeeping import refuse_denied, renew_evidence
from .person import require_person
from .verdict import judge_answer

MOST_REPEATS = 3


async def drive(run: Run) -> None:
    state = run.state
    while not state.ended:
        if state.calls_to_make:
            await call_tools(run)
        elif reason := reason_to_give_up(run):
            run.end("failed", reason)
        elif state.answer_pending:
            await judge_answer(run)
        else:
            await ask_model(run)


async def execute(run: Run) -> Result[Any]:
    """Take a run from its prompt to its result. However it stops, its last event says so."""
    try:
        await run.record(run.start)
        with run.plan.presenting_errors():
            _check_ready(run)
            await _drive_in_time(run)
    except LimitHit as hit:
        _stop_at_limit(run, hit)
    except (EndpointDenied, DefinitionsChanged) as refusal:
        run.end("failed", str(refusal))
    except asyncio.CancelledError:
        run.end("cancelled", "The run was cancelled.")
        raise
    except CheckreinError as error:
        run.end("failed", str(error))
        error.result = run.result()
        raise
    except Exception as error:
        run.end("failed", f"{type(error).__name__}: {error}")
        raise
    return run.result()


def _check_ready(run: Run) -> None:
    """Refuse, before anything is spent, a run whose judges or sub-agents would stop it later."""
    if not run.parent:
        require_person(run.plan)
        for plan in run.plan.with_helpers():
            plan.model.check_key()


async def _drive_in_time(run: Run) -> None:
    seconds = run.plan.settings.limits.max_duration_secs
    try:
        async with asyncio.timeout(seconds or None) as deadline:
            if servers := run.plan.pool.servers:
                refuse_denied(await renew_evidence(run, servers))
            async with run.plan.pool.hold() as run.connections:
                await drive(run)
    except TimeoutError:
        if not deadline.expired():
            raise
        raise LimitHit("duration", f"The run reached limits.max_duration_secs ({seconds:g} s).") from None


def reason_to_give_up(run: Run) -> str | None:
    state = run.state
    if state.failed_assertion is not None:
        return f"An assertion failed: {state.failed_assertion}"
    for call in state.response.tool_calls if state.response else ():
        if call.name != state.started.finishing_tool and state.calls.turns_failed(call) >= MOST_REPEATS:
            return f"The model made the same failing call of {call.name!r} in {MOST_REPEATS} turns."
    return None


def _stop_at_limit(run: Run, hit: LimitHit) -> None:
    if run.state.ended:  # Time ran out while the servers were closing; the answer stands.
        return
    chosen = run.plan.settings.limits.on_limit_reached
    statuses: dict[str, Status] = {"fail": "failed", "escalate": "escalated"}
    run.note(LimitReached(hit.limit, hit.reason, chosen.action))
    run.end(
        statuses.get(chosen.action) or LIMIT_STATUSES[hit.limit], " ".join(filter(None, [chosen.message, hit.reason]))
    )
