"""One run in progress: what it works with, and the one place where its events go."""

import asyncio
import uuid
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

from ..errors import SetupError
from ..events import Event, Recorded, RunEnded, RunStarted, Status, SubAgentEvent
from ..messages import Media, Prompt, ToolCall, user_message
from ..providers.model import Thread
from ..result import Result
from ..tools.base import Tool
from .conversation import PAGER
from .plan import SPAWN, Plan
from .pool import Connections
from .state import State


class Listener(Protocol):
    def put(self, event: Event) -> None: ...

    async def caught_up(self) -> None:
        """Return once everything put so far has been read, and more is wanted."""


class Family:
    """What a run shares with its sub-agents and judges."""

    def __init__(self) -> None:
        self.thread = Thread()
        self.listener: Listener | None = None
        self.settled = asyncio.Event()
        """Set whenever a request ends, and so may have freed money."""
        self.asking = asyncio.Lock()
        """A person gets one question at a time."""


class Run:
    connections: Connections
    """Set while the loop runs."""

    def __init__(self, plan: Plan, prompt: Prompt, run_id: str | None = None, parent: "Run | None" = None) -> None:
        message = user_message(prompt)
        for part in message.content:
            if isinstance(part, Media) and not plan.model.takes(part):
                raise SetupError(f"{plan.model.name} does not take {part.mime_type}. Choose a model that does.")
        if run_id is not None and not (isinstance(run_id, str) and run_id.strip()):
            raise SetupError("run_id must be text that is not empty.")
        self.id = run_id or uuid.uuid4().hex[:16]
        self.plan = plan
        self.parent = parent
        self.family: Family = parent.family if parent else Family()
        self.state: State = parent.state.child(self.id) if parent else State()
        self.depth_left: int = (
            min(plan.settings.depth_limit, parent.depth_left - 1) if parent else plan.settings.depth_limit
        )
        tool = plan.finishing.tool
        self.start = RunStarted(
            self.id, plan.model.name, message, tool.name if tool else None, plan.holds_answers, bool(plan.guards)
        )
        self.output: Any = None
        self.abandoned = False
        """Its stream has been cancelled or dropped, so it is about to end."""

    def child(self, plan: Plan, prompt: Prompt, name: str) -> "Run":
        return Run(plan, prompt, f"{self.id}/{name}", self)

    @property
    def lineage(self) -> "list[Run]":
        """This run and those above it, whose limits it also spends."""
        return [self, *self.parent.lineage] if self.parent else [self]

    @property
    def reader(self) -> Listener | None:
        """Where deltas go. A sub-agent's text is not the answer, so it has none."""
        return None if self.parent else self.family.listener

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
        event = self.plan.secrets.scrub(event)
        if self.parent:
            self.parent.note(SubAgentEvent(self.id, event))  # The parent's fold holds this run's state.
            return
        self.state.apply(event)
        if self.family.listener:
            self.family.listener.put(event)

    async def record(self, event: Recorded) -> None:
        """Note an event, and wait until the run may act on it."""
        self.note(event)
        if self.family.listener:
            await self.family.listener.caught_up()

    def end(self, status: Status, reason: str = "", answer: str | None = None, confidence: float | None = None) -> None:
        if not self.state.events:
            self.note(self.start)
        if not self.state.ended:
            self.note(RunEnded(status, reason, answer, confidence))

    def result(self) -> Result[Any]:
        return self.state.result(self.output)


def visible(tools: dict[str, Tool], depth_left: int, *, any_cut: bool = False) -> dict[str, Tool]:
    """The tools, less the two built-ins that are offered only while they can be of use."""
    hidden = {PAGER: not any_cut, SPAWN: depth_left <= 1}
    return {name: tool for name, tool in tools.items() if not (tool.built_in and hidden.get(name))}


class Caller(NamedTuple):
    run: Run
    call: ToolCall


current_call: ContextVar[Caller] = ContextVar("current_call")
"""For tools that take part in the run that calls them."""
