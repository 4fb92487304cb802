"""One run in progress: what it works with, and the one place where its events go."""

import asyncio
import concurrent.futures
import threading
import uuid
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

from msgspec.structs import replace

from ..errors import SetupError
from ..events import (
    ApprovalDecided,
    EndpointObserved,
    Event,
    ModelResponded,
    QuestionAnswered,
    Recorded,
    RequestFailed,
    RequestPrepared,
    RunEnded,
    RunResumed,
    RunStarted,
    SecretRedacted,
    Status,
    SubAgentEvent,
)
from ..journal.log import RunLog
from ..messages import Media, Message, Prompt, ToolCall, user_message
from ..providers.model import Thread
from ..redaction import holds_mark
from ..result import Result
from ..threads import is_blocked
from ..tools.base import Tool
from .cancellation import Grace
from .conversation import PAGER
from .for_whom import Context, checked_context
from .nesting import Scope
from .plan import SPAWN, Plan
from .pool import Connections
from .state import State
from .tracing import Spans, is_traced


class Listener(Protocol):
    def put(self, event: Event) -> None: ...

    async def caught_up(self) -> None:
        """Return once everything put so far has been read, and more is wanted."""


class StandIn(Protocol):
    """Plays the model, the tools and the people of a recorded run."""

    def connect(self, run: "Run") -> AbstractAsyncContextManager[Connections]: ...

    def decision(self, run: "Run", call_id: str) -> ApprovalDecided | QuestionAnswered | None: ...


class Purse:
    """Lets the runs under one ceiling reserve money one at a time. A nested run may be on another thread."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._waiters: list[concurrent.futures.Future[None]] = []

    def next_settlement(self) -> asyncio.Future[None]:
        """Done when a request has ended, and so may have freed money."""
        self._waiters.append(waiter := concurrent.futures.Future[None]())
        return asyncio.wrap_future(waiter)

    def settled(self) -> None:
        while self._waiters:
            if (waiter := self._waiters.pop(0)).set_running_or_notify_cancel():
                waiter.set_result(None)


class Family:
    """What a run shares with its sub-agents and judges."""

    def __init__(self) -> None:
        self.thread = Thread()
        self.listener: Listener | None = None
        self.loop: asyncio.AbstractEventLoop | None = None
        self.purse = Purse()
        self.asking = asyncio.Lock()
        """A person gets one question at a time."""
        self.log: RunLog | None = None
        self.stand_in: StandIn | None = None
        self.chat: object | None = None
        """The chat that this is a send of."""
        self.private_sessions = False
        """Share no MCP session with other runs, even inside `with agent:`."""
        self.handing_over = False
        """Stop as soon as nothing is in flight, for another process to go on."""
        self.grace = Grace()

    def publish(self, event: Event) -> None:
        if isinstance(event, SubAgentEvent) and self.loop and self.loop is not asyncio.get_running_loop():
            self.loop.call_soon_threadsafe(self.publish, event)
        elif self.log:
            self.log.add(event)
        else:
            self.show(event)

    def show(self, event: Event) -> None:
        if self.listener:
            self.listener.put(event)


class Run:
    connections: Connections
    """Set while the loop runs."""

    def __init__(
        self,
        plan: Plan,
        prompt: Prompt | Message,
        run_id: str | None = None,
        parent: "Run | None" = None,
        context: Context = None,
    ) -> None:
        message = checked_prompt(plan, prompt)
        self.id = id_for(run_id)
        self.plan = plan
        self.parent = parent
        self.outer: Scope | None = None
        """The tool or guardrail of another run that started this one."""
        self.deadline: asyncio.Timeout | None = None
        self.family: Family = parent.family if parent else Family()
        self.state: State = parent.state.child(self.id) if parent else State()
        self.depth_left: int = (
            min(plan.settings.depth_limit, parent.depth_left - 1) if parent else plan.settings.depth_limit
        )
        tool = plan.finishing.tool
        self.start = RunStarted(
            self.id,
            plan.model.name,
            message,
            tool.name if tool else None,
            plan.holds_answers,
            bool(plan.guards),
            checked_context(context, plan.secrets),
        )
        if plan.journal and not parent:
            self.start = replace(self.start, agent=plan.identity, origin=plan.origin())
        self.described: RequestPrepared | None = None
        self.spans: Spans | None = None
        self.output: Any = None
        self.abandoned = False
        """Its stream has been cancelled or dropped, so it is about to end."""

    def child(self, plan: Plan, prompt: Prompt, name: str) -> "Run":
        return Run(plan, prompt, f"{self.id}/{name}", self)

    @property
    def lineage(self) -> "list[Run]":
        """This run, and those that it is a sub-agent or judge of."""
        return [self, *self.parent.lineage] if self.parent else [self]

    @property
    def payers(self) -> "list[Run]":
        """This run and all those whose limits it also spends."""
        above = self.parent or (self.outer and self.outer.run)
        return [self, *above.payers] if above else [self]

    @property
    def saw_the_mark(self) -> bool:
        """Whether `[redacted]` may stand for a secret here, rather than for itself."""
        return any(one.state.redacted for one in self.payers)

    @property
    def reader(self) -> Callable[[Event], None] | None:
        """Where deltas go. A sub-agent's text is not the answer, so it has none."""
        if self.parent or not self.family.listener:
            return None
        return self.family.publish if self.family.log else self.family.listener.put

    def offered(self) -> dict[str, Tool]:
        tools = visible(self.connections.tools, self.depth_left, any_cut=bool(self.state.conversation.whole_results))
        if self.state.withheld or any(self.state.denied.values()):
            return {name: tool for name, tool in tools.items() if not self.withheld(tool)}
        return tools

    def withheld(self, tool: Tool) -> str | None:
        """Why a tool is not on offer, if the gate or a pin is the reason."""
        if tool.server and (denial := self.state.denied.get(tool.server)):
            return f"Its server was {denial}."
        return self.state.withheld.get(tool.name)

    def note(self, event: Recorded) -> None:
        """Make an event part of the run. It cannot be interrupted, so nothing that has happened is lost."""
        clean = self.plan.secrets.scrub(event)
        self._trace(clean)
        if self.parent:
            self.parent.note(SubAgentEvent(self.id, clean))  # The parent's fold holds this run's state.
        else:
            self._apply(clean)
        if clean is not event and not self.state.redacted and _shows_the_mark(clean):
            self.note(SecretRedacted())

    def _apply(self, event: Recorded) -> None:
        with self.family.purse.lock:
            self.state.apply(event)
            self.family.publish(event)
            if self.outer and self.outer.is_recording:
                self.outer.run.note(SubAgentEvent(f"{self.outer.run.id}+{self.id}", event))
            if isinstance(event.innermost, ModelResponded | RequestFailed):
                self.family.purse.settled()

    def _trace(self, event: Recorded) -> None:
        if isinstance(event, RunStarted | RunResumed) and is_traced():
            above = self.parent.spans if self.parent else None
            parent = above.calls.get(self.id.rpartition("/")[2], above.span) if above else None
            started = event if isinstance(event, RunStarted) else self.state.started
            content = any(one.plan.settings.trace_content for one in self.lineage)
            self.spans = Spans(started, content=content, parent=parent)
        elif self.spans:
            self.spans.see(event)

    async def record(self, event: Recorded) -> None:
        """Note an event, and wait until the run may act on it."""
        self.note(event)
        await self.caught_up()

    async def caught_up(self) -> None:
        """Return once all that was noted is saved, and read by the stream's reader."""
        if self.family.log:
            await self.family.log.durable()
        for family in {one.family for one in self.payers} - {self.family} if self.lineage[-1].outer else ():
            if family.log and family.loop and not is_blocked(family.loop):
                await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(family.log.durable(), family.loop))
        if self.family.listener:
            await self.family.listener.caught_up()

    def end(
        self,
        status: Status,
        reason: str = "",
        answer: str | None = None,
        confidence: float | None = None,
        *,
        resumable: bool = False,
    ) -> None:
        if not self.state.events:
            self.note(self.start)
        if not self.state.ended:
            self.note(RunEnded(status, reason, answer, confidence, resumable))

    def decision(self, call_id: str) -> ApprovalDecided | QuestionAnswered | None:
        """What a person has already said about a call."""
        stand_in = self.family.stand_in
        return stand_in.decision(self, call_id) if stand_in else self.state.waiting.decisions.get(call_id)

    def result(self) -> Result[Any]:
        return self.state.result(self.output)


def _shows_the_mark(event: Recorded) -> bool:
    return not isinstance(event.innermost, RequestPrepared | EndpointObserved | RunEnded) and holds_mark(event)


def checked_prompt(plan: Plan, prompt: Prompt | Message) -> Message:
    message = prompt if isinstance(prompt, Message) else user_message(prompt)
    for part in message.content:
        if isinstance(part, Media) and not plan.model.takes(part):
            raise SetupError(f"{plan.model.name} does not take {part.mime_type}. Choose a model that does.")
    return message


def id_for(run_id: str | None) -> str:
    if run_id is not None and not (isinstance(run_id, str) and run_id.strip()):
        raise SetupError("run_id must be text that is not empty.")
    return run_id or uuid.uuid4().hex[:16]


def visible(tools: dict[str, Tool], depth_left: int, *, any_cut: bool = False) -> dict[str, Tool]:
    """The tools, less the two built-ins that are offered only while they can be of use."""
    hidden = {PAGER: not any_cut, SPAWN: depth_left <= 1}
    return {name: tool for name, tool in tools.items() if not (tool.built_in and hidden.get(name))}


class Caller(NamedTuple):
    run: Run
    call: ToolCall


current_call: ContextVar[Caller] = ContextVar("current_call")
"""For tools that take part in the run that calls them."""


def idempotency_key() -> str:
    """In a tool: a key for this call that stays the same if the call is made again after a crash."""
    if (caller := current_call.get(None)) is None:
        raise SetupError("idempotency_key() works only inside a tool that an agent is calling.")
    run, call = caller
    started = run.lineage[-1].state.started  # Its time tells apart runs that were given the same id.
    return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{started.at!r} {run.id}/{call.id}"))
