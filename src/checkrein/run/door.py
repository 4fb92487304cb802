"""The one door for tool calls. Every call takes the same steps, and a step that cannot decide denies."""

import asyncio
import logging
import time

from ..errors import CallNotSent, CheckreinError, did_you_mean
from ..events import CallWaiting, ToolFinished, ToolNotSent, ToolStarted
from ..history import INTERRUPTED
from ..messages import UNKNOWN_OUTCOME, ToolCall
from ..redaction import MARK, holds_mark
from ..tools.base import Action, InvalidArguments, Returned, Tool
from .budget import LimitHit
from .cancellation import cancelled_once
from .context import Caller, Run, current_call
from .gatekeeping import objection_to
from .nesting import Scope
from .person import refusal_of
from .waits import IN_DOUBT, HandedOver, Pause

log = logging.getLogger("checkrein")
_MOST_NAMES_LISTED = 50
_NO_WAIT = 0.1  # Seconds.


class _Denied(Exception):
    """A call may not be made. The model is told why, in our words."""


async def call_tools(run: Run) -> None:
    stops: list[LimitHit | HandedOver | CallNotSent] = []
    acting: set[str] = set()
    """The calls that have begun, and that it would do harm to cut short."""

    async def make(call: ToolCall) -> None:
        try:
            await _pass_through(run, call, acting)
        except (LimitHit, HandedOver, CallNotSent) as stop:  # The others finish, so that none is left in doubt.
            stops.append(stop)

    cancellations = _cancellations()
    tasks = {call.id: asyncio.create_task(make(call)) for call in run.state.calls_to_make}
    try:
        done, _ = await asyncio.wait(tasks.values(), return_when=asyncio.FIRST_EXCEPTION)
        for task in done:
            task.result()
    except GeneratorExit:  # The loop is gone, so there is nothing to wait with.
        raise
    except BaseException:
        out_of_time = any(one.deadline and one.deadline.expired() for one in run.payers)
        if out_of_time or _cancellations() > cancellations + 1:
            acting.clear()
        await _wind_down(run, tasks, acting)
        raise
    if stops:
        raise stops[0]


def _cancellations() -> int:
    return task.cancelling() if (task := asyncio.current_task()) else 0


async def _wind_down(run: Run, tasks: dict[str, asyncio.Task[None]], acting: set[str]) -> None:
    """Stop the calls. One with side effects may finish first, and be recorded."""
    for call_id in tasks.keys() - acting:
        tasks[call_id].cancel()
    with cancelled_once():
        try:
            await run.family.grace.wait_for(tasks.values())
        except asyncio.CancelledError:
            run.family.grace.end()
            raise
        finally:
            for call_id in acting:
                tasks[call_id].cancel()
            await asyncio.gather(*tasks.values(), return_exceptions=True)


async def _pass_through(run: Run, call: ToolCall, acting: set[str]) -> None:
    in_doubt = call.id in run.state.started_calls  # It was in flight when the run last stopped.
    try:
        if confirmed := _confirmed(run, call):
            return _finish(run, call, confirmed)
        tool = _offered(run, call)
        action = _validated(run, tool, call)
        if in_doubt and not _may_go_on(run, tool, call):
            raise Pause("unknown", IN_DOUBT)
        await _screened(run, tool)
        if await _approved(run, tool, call):
            await _screened(run, tool)  # A person may take longer than the evidence lasts.
        recording = time.monotonic()
        await _record_intent(run, tool, call, in_doubt=in_doubt)
        if run.family.listener and time.monotonic() - recording > _NO_WAIT:
            await _screened(run, tool)  # So may the reader of a stream.
        current_call.set(Caller(run, call))
        if not (tool.idempotent or tool.delegates):  # A sub-agent gives the grace to its own calls.
            acting.add(call.id)
        return _finish(run, call, await _within_deadline(run, tool, action))
    except _Denied as denial:
        if in_doubt:
            return _finish(run, call, Returned(f"{INTERRUPTED} It cannot be made again. {denial}", "unknown"))
        return _finish(run, call, Returned(f"The call was not made. {denial}", "not_run"))
    except CallNotSent as outage:
        return _keep_or_drop(run, call, outage, in_doubt=in_doubt)
    except Pause as pause:
        return run.note(CallWaiting(call.id, pause.kind, call.name, call.arguments, pause.message))


def _keep_or_drop(run: Run, call: ToolCall, outage: CallNotSent, *, in_doubt: bool) -> None:
    """An outage must not use up a person's approval, so a saved run stops with the call still open."""
    if f"{run.id}/{call.id}" in run.state.children:  # It is a sub-agent's call that could not be sent.
        raise outage
    if not (run.family.log and (in_doubt or run.state.waiting.is_approved(call.id))):
        return _finish(run, call, Returned(f"The call was not made. {outage}", "not_run"))
    if not in_doubt:
        run.note(ToolNotSent(call.id, call.name, str(outage)))
    raise CallNotSent(f"The call of {call.name} could not be sent. {outage} Resume the run to make it.")


def _confirmed(run: Run, call: ToolCall) -> Returned | None:
    resolution = run.state.waiting.resolutions.get(call.id)
    if not resolution or resolution.outcome != "happened":
        return None
    lost = "The call was interrupted. A person has confirmed that it took effect, but its result is lost."
    return Returned(lost if resolution.result is None else resolution.result)


def _may_go_on(run: Run, tool: Tool, call: ToolCall) -> bool:
    """A sub-agent resumes from its own events, and a remote task is asked after, so neither is a repeat."""
    return (
        tool.idempotent
        or tool.delegates
        or call.id in run.state.remote_tasks
        or call.id in run.state.waiting.resolutions
    )


async def _record_intent(run: Run, tool: Tool, call: ToolCall, *, in_doubt: bool) -> None:
    try:
        await run.record(ToolStarted(call.id, call.name, call.arguments, tool.idempotent))
    except (asyncio.CancelledError, CheckreinError):
        if not in_doubt:
            _finish(run, call, Returned("The call was not made: the run was stopped first.", "not_run"))
        raise


def _offered(run: Run, call: ToolCall) -> Tool:
    tools = run.offered()
    if call.name not in tools and (known := run.connections.tools.get(call.name)) and (reason := run.withheld(known)):
        raise _Denied(f"The tool is withheld. {reason}")
    if run.plan.settings.tool_choice == "none" or not tools:
        raise _Denied("No tool may be called. Answer in text.")
    if call.name not in tools:
        listing = f" The tools are: {', '.join(tools)}." if len(tools) <= _MOST_NAMES_LISTED else ""
        raise _Denied(f"There is no tool named {call.name!r}.{did_you_mean(call.name, tools)}{listing}")
    return tools[call.name]


def _validated(run: Run, tool: Tool, call: ToolCall) -> Action:
    if call.problem:
        raise _Denied(call.problem)
    if run.saw_the_mark and holds_mark(call.arguments):
        raise _Denied(f"The arguments hold {MARK}, which stands for a secret that you cannot pass on. Leave it out.")
    try:
        if problems := tool.checker.problems(call.arguments):
            raise InvalidArguments("; ".join(problems) + ".")
        return tool.prepare(call.arguments)
    except InvalidArguments as error:
        raise _Denied(f"The arguments are not valid: {error} Correct them and call again.") from None
    except Exception as error:  # A validator of the caller's broke.
        log.exception("The arguments of the tool %s could not be checked.", tool.name)
        raise _Denied(f"The arguments could not be checked: a validator raised {type(error).__name__}.") from None


async def _screened(run: Run, tool: Tool) -> None:
    if objection := await objection_to(run, tool):
        raise _Denied(f"The tool is withheld. {objection}")


async def _approved(run: Run, tool: Tool, call: ToolCall) -> bool:
    """Whether a person had to be asked."""
    # A call that was started before is not a new one: a person has said to retry it, or it only goes on.
    records = [] if tool.idempotent or call.id in run.state.started_calls else [one.state.calls for one in run.payers]
    if any(calls.is_unknown(call, tool.schema, tool.validated) for calls in records):
        reason = "The same call was made before, and may have taken effect."
    elif any(call.name in calls.unknown_tools for calls in records):  # A model rewords a call when it tries again.
        reason = "An earlier call of this tool may have taken effect, and this one may repeat it."
    elif tool.ask:
        reason = "The agent wants to make this call."
    elif not (reason := run.state.waiting.asked.get(call.id, "")):  # `ask` may have been taken off since.
        return False
    if refusal := await refusal_of(run, call, reason):
        raise _Denied(refusal)
    return True


async def _within_deadline(run: Run, tool: Tool, action: Action) -> Returned:
    try:
        async with asyncio.timeout(tool.timeout), Scope(run):
            return await action()
    except TimeoutError:
        cause = f"timed out after {tool.timeout:g} s"
    except asyncio.CancelledError:
        if _cancellations():
            raise
        cause = "was cancelled from within"  # Something that the tool awaited was cancelled; the run was not.
    return Returned(f"The call {cause}. {UNKNOWN_OUTCOME}", "unknown")


def _finish(run: Run, call: ToolCall, returned: Returned) -> None:
    limit = run.plan.settings.max_result_chars
    cut_at = limit if limit and len(returned.text) > limit else None
    run.note(ToolFinished(call.id, call.name, returned.text, returned.outcome, returned.media, cut_at))
