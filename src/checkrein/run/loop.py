"""The loop. Each step starts from the state, and changes it only by recording an event."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from typing import Any

from ..errors import CallNotSent, CheckreinError, DefinitionsChanged, EndpointDenied
from ..events import CANCELLED, LimitReached, RunResumed, Status
from ..redaction import remembering_tokens
from ..result import Result
from .ask import ask_model
from .budget import LIMIT_STATUSES, LimitHit
from .context import Run
from .door import call_tools
from .for_whom import acting_for
from .gatekeeping import connect
from .nesting import nested
from .person import require_person
from .pool import Connections
from .saving import saved_in_journal
from .verdict import judge_answer, saved_output
from .waits import HandedOver

MOST_REPEATS = 3


async def drive(run: Run) -> None:
    state = run.state
    while not state.ended:
        if run.family.handing_over and run.connections.tools:  # A judge has none, and finishes its one step.
            raise HandedOver
        if state.calls_to_make:
            await call_tools(run)
        elif reason := reason_to_give_up(run):
            run.end("failed", reason)
        elif state.waiting.calls:
            run.end("paused", "The run is waiting for a person.", resumable=True)
        elif state.answer_pending:
            await judge_answer(run)
        else:
            await ask_model(run)


async def execute(run: Run) -> Result[Any]:
    """Take a run, new or saved, to its result. However it stops, its last event says so."""
    run.family.loop = asyncio.get_running_loop()
    try:
        with nested(run), remembering_tokens():
            async with saved_in_journal(run):
                started = run.state.started if run.state.events else run.start
                with nullcontext() if run.parent else acting_for(started.context):
                    if (ended := run.state.ended) and not ended.resumable:
                        run.output = saved_output(run.state, run.plan.finishing)
                    else:
                        await _run_to_an_end(run)
    except CheckreinError as error:
        error.result = run.result() if run.state.ended else None
        raise
    return run.result()


async def _run_to_an_end(run: Run) -> None:
    stop = partial(run.end, resumable=True)
    try:
        await run.record(RunResumed() if run.state.events else run.start)
        with run.plan.presenting_errors():
            await _drive_in_time(run)
    except LimitHit as hit:
        _stop_at_limit(run, hit)
    except (EndpointDenied, DefinitionsChanged) as refusal:
        stop("failed", str(refusal))
    except CallNotSent as outage:
        stop("failed", str(outage))
        if run.parent:  # The parent's call stays open too.
            raise
    except asyncio.CancelledError:
        stop("cancelled", CANCELLED)
        raise
    except Exception as error:
        stop("failed", str(error) if isinstance(error, CheckreinError) else f"{type(error).__name__}: {error}")
        raise


async def _drive_in_time(run: Run) -> None:
    seconds, stand_in = run.plan.settings.limits.max_duration_secs, run.family.stand_in
    try:
        async with (
            asyncio.timeout(None if seconds is None else seconds - run.state.seconds) as run.deadline,
            stand_in.connect(run) if stand_in else _connect(run) as run.connections,
        ):
            await drive(run)
    except TimeoutError:
        if not (run.deadline and run.deadline.expired()):
            raise
        raise LimitHit("duration", f"The run reached limits.max_duration_secs ({seconds:g} s).") from None


@asynccontextmanager
async def _connect(run: Run) -> AsyncIterator[Connections]:
    if not run.parent:  # Refuse, before anything is spent, a run whose judges or sub-agents would stop it later.
        if not run.family.log:
            require_person(run.plan)
        for plan in run.plan.with_helpers():
            plan.model.check_key()
    async with connect(run) as connections:
        yield connections


def reason_to_give_up(run: Run) -> str | None:
    state = run.state
    if state.aborted:
        return "A person aborted the run over a call whose outcome was unknown."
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
        statuses.get(chosen.action) or LIMIT_STATUSES[hit.limit],
        " ".join(filter(None, [chosen.message, hit.reason])),
        resumable=True,
    )
