"""Runs today's agent against a recorded run, with no network and no tool executed."""

import difflib
import json
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import msgspec

from .. import events as e
from ..atomic import write_atomically
from ..errors import CheckreinError, ProviderError, ReplayMismatch, SetupError
from ..history import dump_history
from ..messages import Message
from ..providers.model import Request
from ..providers.reply import Reply
from ..reading import read_json
from ..result import Result
from ..run.ask import describe_request
from ..run.budget import LimitHit
from ..run.context import Run, current_call
from ..run.loop import execute
from ..run.plan import Plan
from ..run.pool import Connections
from ..run.state import State, fold
from ..run.waits import IN_DOUBT, Pause
from ..schemas import Schema
from ..terminal import inert_json
from ..tools.base import Returned, Tool
from ..tools.mcp.settings import MCPSettings
from .codec import from_data
from .marks import alike
from .project import exported, with_folders

FORMAT_VERSION = 2
LARGEST_RECORDING = 512 * 2**20
_MOST_DIFF_LINES = 80


def export_run(state: State, path: Path) -> None:
    """One file that stands alone: a chat's earlier sends are written out as the history."""
    started = msgspec.structs.replace(state.started, after=None, history=tuple(state.conversation.before_prompt))
    started = msgspec.structs.replace(started, origin=started.origin and exported(started.origin, path))
    data = msgspec.json.encode({"version": FORMAT_VERSION, "events": [started, *map(_portable, state.events[1:])]})
    try:
        write_atomically(path, msgspec.json.format(data, indent=1) + b"\n", private=True)
    except OSError as error:
        raise SetupError(f"Cannot write {path}: {error.strerror}.") from None


def _portable(event: e.Recorded) -> e.Recorded:
    if isinstance(event, e.SubAgentEvent):
        return msgspec.structs.replace(event, event=_portable(event.event))
    if isinstance(event, e.RunStarted):  # Of a run that a tool started.
        return msgspec.structs.replace(event, origin=None)
    if isinstance(event, e.RequestPrepared):
        return msgspec.structs.replace(event, system=_without_folders(event.system))
    return event


def _without_folders(system: str | None) -> str | None:
    return with_folders(system, lambda folder: PureWindowsPath(folder).name)  # It splits at either kind of slash.


class Recording(NamedTuple):
    events: list[e.Recorded]
    version: object


def read_recording(path: Path) -> Recording:
    data = read_json(path, LARGEST_RECORDING)
    if isinstance(data, dict) and isinstance(version := data.get("version"), int) and version > FORMAT_VERSION:
        raise SetupError(f"{path} has format version {version}; this Checkrein reads {FORMAT_VERSION}. Upgrade.")
    try:
        events = [from_data(event) for event in data["events"]]
        for tape in _StandIn(fold(events)).tapes.values():
            for tool in tape.server_tools.values():
                Schema(tool.schema)
        if isinstance(events[0], e.RunStarted):
            return Recording(events, data.get("version"))
        cause = "it does not begin with RunStarted"
    except KeyError as error:
        cause = f"{error} is missing"
    except (ValueError, LookupError, TypeError, AttributeError, AssertionError) as error:
        cause = str(error).rstrip(".") or "an event is missing"
    raise SetupError(f"{path} is not a run that `checkrein export` wrote: {cause}.")


async def replay(plan: Plan, recording: Recording) -> Result[Any]:
    recorded = fold(recording.events)
    started, stand_in = recorded.started, _StandIn(recorded, recording.version == 1)
    run = Run(plan, started.prompt, started.run_id, context=started.context)
    run.start = msgspec.structs.replace(run.start, history=started.history)
    run.state, run.family.stand_in = fold([], history=started.history), stand_in
    run.state.redacted = recorded.redacted  # The recording holds only the marks, so nothing is redacted anew.
    result = await execute(run)
    if unasked := sum(len(tape.exchanges) for tape in stand_in.tapes.values()):
        raise _mismatch(f"The run ended as {result.status!r} with {unasked} recorded requests not made.", result)
    then = recorded.ended
    if (
        then
        and not then.resumable
        and (then.status, then.answer) != (result.status, run.state.ended and run.state.ended.answer)
    ):
        raise _mismatch(
            f"The run ended as {result.status!r}, and the recorded one as {then.status!r}. {result.reason}", result
        )
    return result


def _mismatch(words: str, result: Result[Any]) -> CheckreinError:
    error = ReplayMismatch(words.strip())
    error.result = result
    return error


@dataclass
class _Exchange:
    prepared: e.RequestPrepared
    messages: tuple[Message, ...]
    ending: e.ModelResponded | e.RequestRetried


class _Tape:
    """One agent's part of a recording."""

    def __init__(self, state: State) -> None:
        self.state, events = state, state.events
        self.exchanges = _exchanges(events)
        self.results = {event.call_id: event for event in events if isinstance(event, e.ToolFinished)}
        offers = [event for event in events if isinstance(event, e.RequestPrepared)]
        self.server_tools = {tool.name: tool for offer in offers for tool in offer.tools if tool.server}


def _exchanges(events: Sequence[e.Recorded]) -> list[_Exchange]:
    state, found = fold(events[:1]), []
    for event in events[1:]:
        # A failure counts only if it changed the conversation.
        if isinstance(event, e.ModelResponded) or (isinstance(event, e.RequestRetried) and event.kind != "transient"):
            assert state.prepared
            found.append(_Exchange(state.prepared, tuple(state.conversation.messages), event))
        turns = state.turns
        state.apply(event)
        if state.turns < turns:  # A resume dropped the reply that a limit had cut off.
            found.pop()
    return found


class _RanOut(Exception):
    """The recorded run was stopped before this request was answered."""


class _StandIn:
    def __init__(self, recorded: State, is_format_1: bool = False) -> None:
        self._is_format_1 = is_format_1
        self.tapes = {state.started.run_id: _Tape(state) for state in recorded.with_descendants()}

    def decision(self, run: Run, call_id: str) -> e.ApprovalDecided | e.QuestionAnswered | None:
        return self._tape(run).state.waiting.decisions.get(call_id)

    def _tape(self, run: Run) -> _Tape:
        if run.id not in self.tapes:
            raise ReplayMismatch(f"The agent started the judge or sub-agent {run.id}, which the recorded run did not.")
        return self.tapes[run.id]

    @asynccontextmanager
    async def connect(self, run: Run) -> AsyncIterator[Connections]:
        tape = self._tape(run)
        tools = {**run.plan.pool.local_tools(), **{tool.name: tool for tool in _server_tools(run.plan, tape)}}
        played = {name: _played(tool, tape) for name, tool in tools.items()}
        instructions = tape.state.prepared.instructions if tape.state.prepared else {}
        try:
            yield Connections(_RecordedModel(run, tape, self._is_format_1), played, (), instructions)
        except _RanOut:
            _stop_as_recorded(run, tape.state)


def _stop_as_recorded(run: Run, then: State) -> None:
    if not then.ended:
        return run.end("cancelled", "The recording ends here.", resumable=True)
    if isinstance(cause := then.events[-2], e.LimitReached):
        raise LimitHit(cause.limit, cause.reason)
    if run.parent and then.ended.status == "failed" and isinstance(cause, e.RequestFailed):
        raise ProviderError(then.ended.reason)
    return run.end(then.ended.status, then.ended.reason, resumable=True)


def _server_tools(plan: Plan, tape: _Tape) -> Iterator[Tool]:
    """A server is not asked for its tools, so they are those recorded, as far as today's settings allow them."""
    recorded = list(tape.server_tools.values())
    for server in plan.pool.servers:
        named = {*server.settings.allow, *server.settings.ask} if isinstance(server.settings, MCPSettings) else {"*"}
        own = [tool for tool in recorded if tool.server == server.name]
        if new := (named - {"*", *(tool.key for tool in own)}) if own else named:
            raise ReplayMismatch(
                f"The recorded run was not offered {', '.join(sorted(new))} of the server {server.name!r}."
            )
        for tool in own:
            if not named.isdisjoint({"*", tool.key}):
                yield Tool(
                    tool.name,
                    tool.description,
                    tool.schema,
                    checker=Schema(tool.schema),
                    prepare=_never,
                    server=server.name,
                )


def _never(_: dict[str, Any]) -> Any:
    """Stands where a server's tool would be called; `_played` never runs what it gives."""


def _played(tool: Tool, tape: _Tape) -> Tool:
    """The tool with its arguments still checked, but its result from the recording."""
    if tool.delegates or (tool.built_in and tool.name == "assert"):  # These act only on the run.
        return replace(tool, ask=False, idempotent=True, prepare=partial(_unless_refused, tool, tape))

    def prepare(arguments: dict[str, Any]) -> Any:
        tool.prepare(arguments)
        return partial(_recorded_result, tape)

    return replace(tool, ask=False, idempotent=True, prepare=prepare)


def _unless_refused(tool: Tool, tape: _Tape, arguments: dict[str, Any]) -> Any:
    action = tool.prepare(arguments)

    async def act() -> Returned:
        run, call = current_call.get()
        if call.id not in tape.state.started_calls:
            return await _recorded_result(tape)
        child = f"{run.id}/{call.id}"
        then = tape.state.children.get(child)
        try:
            returned = await action()
        except Pause:  # One of its calls has no result, as when it was timed out.
            if call.id not in tape.results:
                raise
            return await _recorded_result(tape)
        # A child's report counts the tokens of failed attempts, which are not played.
        alike = then and _status(then) == _status(run.state.child(child))
        return await _recorded_result(tape) if alike else returned

    return act


def _status(state: State) -> e.Status:
    return state.ended.status if state.ended else "cancelled"


async def _recorded_result(tape: _Tape) -> Returned:
    run, call = current_call.get()
    if finished := tape.results.get(call.id):
        return Returned(finished.text, finished.outcome, finished.media)
    waiting = tape.state.waiting
    if (resolved := waiting.resolutions.get(call.id)) and resolved.outcome == "abort":
        run.note(resolved)
    wait = waiting.calls.get(call.id)
    raise Pause(wait.kind, wait.message) if wait else Pause("unknown", IN_DOUBT)


class _RecordedModel:
    def __init__(self, run: Run, tape: _Tape, is_format_1: bool) -> None:
        self._run = run
        self._tape = tape
        self._is_format_1 = is_format_1

    async def respond(self, request: Request, reply: Reply) -> None:
        run, number = self._run, self._run.state.turns + 1
        if not self._tape.exchanges:
            ended = self._tape.state.ended
            if not ended or (ended.resumable and ended.status != "paused"):
                raise _RanOut
            raise ReplayMismatch(f"The run {run.id} made request {number}, which the recorded one did not.")
        then = self._tape.exchanges.pop(0)
        now = run.plan.secrets.scrub(describe_request(run, request))
        withheld = self._tape.server_tools.keys() - {tool.name for tool in then.prepared.tools}
        sides = [_comparable(then.prepared, then.messages, withheld), _comparable(now, request.messages, withheld)]
        if not (alike(*sides) or (self._is_format_1 and alike(*_as_in_format_1(run.plan, *sides)))):
            raise ReplayMismatch(
                f"Request {number} of the run {run.id} differs from the recorded one.\n{_diff(*sides)}"
            )
        reply.report(then.ending.usage)
        if isinstance(then.ending, e.RequestRetried):
            raise ProviderError(then.ending.reason, kind=then.ending.kind)
        reply.finish, reply.recorded = then.ending.finish, then.ending.message
        if then.ending.cut_in_call:
            reply.open("call")


def _comparable(prepared: e.RequestPrepared, messages: Sequence[Message], withheld: set[str]) -> dict[str, Any]:
    tools = {
        it.name: {"description": it.description, "schema": it.schema}
        for it in prepared.tools
        if it.name not in withheld
    }
    system = _without_folders(prepared.system) or ""
    return {**prepared.settings, "system": system.split("\n"), "tools": tools, "messages": messages}


def _as_in_format_1(plan: Plan, then: dict[str, Any], now: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Format 1 had other defaults, and sent no text from `Annotated`. Neither is a change to the user's agent."""
    unset = {name: now[name] for name in ("max_tokens", "temperature") if getattr(plan.settings, name) is None}
    bare = {name: getattr(tool.checker, "bare_schema", tool.schema) for name, tool in plan.pool.local_tools().items()}
    if plan.finishing.tool:
        bare[plan.finishing.tool.name] = plan.finishing.bare_schema
    tools = {name: tool | {"schema": bare.get(name, tool["schema"])} for name, tool in now["tools"].items()}
    return then | unset, now | {"tools": tools}


def _diff(then: dict[str, Any], now: dict[str, Any]) -> str:
    def lines(side: dict[str, Any]) -> list[str]:
        data = side | {"messages": dump_history(side["messages"])}
        return inert_json(json.dumps(data, indent=1, ensure_ascii=False, sort_keys=True)).split("\n")

    found = list(difflib.unified_diff(lines(then), lines(now), "recorded", "now", lineterm=""))
    return "\n".join([line[:500] for line in found[:_MOST_DIFF_LINES]] + ["..."] * (len(found) > _MOST_DIFF_LINES))
