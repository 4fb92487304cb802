"""One run in progress: what it works with, and the one place where its events go."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

from ..errors import CheckreinError, Location, SetupError
from ..events import Event, Recorded, RunEnded, RunStarted, Status
from ..messages import Media, Prompt, user_message
from ..providers.model import Model
from ..redaction import Secrets
from ..settings import Settings
from .pool import Connections, Pool
from .state import State


@dataclass
class Plan:
    """All that an agent's runs have in common."""

    settings: Settings
    model: Model
    pool: Pool
    secrets: Secrets
    place: Callable[[Location], str] | None = None
    """Gives the file and line of a setting, if the agent came from a file."""

    @contextmanager
    def presenting_errors(self) -> Iterator[None]:
        """Make our errors fit to show: placed in the agent file, and with no secret."""
        try:
            yield
        except CheckreinError as error:
            if isinstance(error, SetupError) and self.place:
                error.locate(self.place)
            error.args = (self.secrets.redact(str(error)),)
            raise


class Listener(Protocol):
    def put(self, event: Event) -> None: ...

    async def caught_up(self) -> None:
        """Return once everything put so far has been read, and more is wanted."""


class Run:
    connections: Connections
    """Set while the loop runs."""

    def __init__(self, plan: Plan, prompt: Prompt, run_id: str | None = None) -> None:
        message = user_message(prompt)
        for part in message.content:
            if isinstance(part, Media) and not plan.model.takes(part):
                raise SetupError(f"{plan.model.name} does not take {part.mime_type}. Choose a model that does.")
        if run_id is not None and not (isinstance(run_id, str) and run_id.strip()):
            raise SetupError("run_id must be text that is not empty.")
        self.plan = plan
        self.start = RunStarted(run_id or uuid.uuid4().hex[:16], plan.model.name, message)
        self.state = State()
        self.listener: Listener | None = None
        self.abandoned = False
        """Its stream has been cancelled or dropped, so it is about to end."""

    def note(self, event: Recorded) -> None:
        """Make an event part of the run. It cannot be interrupted, so nothing that has happened is lost."""
        event = self.plan.secrets.scrub(event)
        self.state.apply(event)
        if self.listener:
            self.listener.put(event)

    async def record(self, event: Recorded) -> None:
        """Note an event, and wait until the run may act on it."""
        self.note(event)
        if self.listener:
            await self.listener.caught_up()

    def end(self, status: Status, reason: str = "") -> None:
        if not self.state.events:
            self.note(self.start)
        if not self.state.ended:
            self.note(RunEnded(status, reason))
