"""One of an agent's servers, with what the gate last learnt of it."""

import hashlib
import uuid
from contextlib import aclosing, suppress
from typing import Any, Protocol

from .._base.errors import SetupError
from ..preflight import Observation, Target
from ..preflight.causes import causes_of
from ..tools.base import Tool
from ..tools.context import current_run
from .lock import Definitions
from .settings import ServerSettings


class Server:
    def __init__(
        self,
        settings: ServerSettings,
        name: str,
        kind: str,
        target: Target | None,
        *,
        shared: bool | None = None,
        max_sessions: int | None = None,
    ) -> None:
        self.settings = settings
        self.name = name
        self.kind = kind
        self.address: str | None = None
        """The IP address that the last allowed probe reached, and so the one that calls go to."""
        self.card: dict[str, Any] | None = None
        """An A2A agent's card as last probed, cut down to the approved interface. A run goes by its own probes."""
        self._card_json: str | None = None
        self.target = target
        """None for a child process, which is not probed."""
        self.is_personal = settings.auth is not None and not isinstance(settings.auth, str)
        """Whether its credentials can differ from run to run."""
        self.is_shared = not self.is_personal if shared is None else shared
        """Whether all runs use one session. That of an A2A agent is only sockets."""
        self.max_sessions = max_sessions

    async def credential(self) -> str:
        """A name for the caller's credentials. Evidence is shared only where it is the same."""
        if not (self.is_personal and self.target):
            return ""
        from .client import TokenAuth

        if isinstance(auth := self.target.auth, TokenAuth):
            with suppress(Exception):  # The first request reports it.
                return hashlib.sha256((await auth.header()).encode()).hexdigest()
        return uuid.uuid4().hex  # There is no telling whom another kind of auth signs for.

    async def needs_a_run(self) -> bool:
        """Whether this is outside any run, and `auth` reads the run context or an unset context variable."""
        if not (self.is_personal and self.target and self.target.auth) or current_run.get() is not None:
            return False
        import httpx2

        try:
            async with aclosing(self.target.auth.async_auth_flow(httpx2.Request("POST", self.target.url))) as flow:
                await anext(flow)  # The request is signed, and never sent.
        except Exception as error:
            return any(type(cause) in (SetupError, LookupError) for cause in causes_of(error))
        return False

    def trust(self, observation: Observation) -> None:
        self.address = observation.address or self.address
        if observation.card_json not in (None, self._card_json):
            self._card_json, self.card = observation.card_json, observation.card


class Session(Protocol):
    """The sockets or the process of one server, and whatever state the server keeps there. It opens on first use."""

    async def close(self) -> None: ...


class ServerConnection(Protocol):
    """One run's use of an MCP server or A2A agent, pinned to the definitions that `tools` gave."""

    server: Server
    credential: str
    """Tells this run's credentials from those of others. See `Server.credential`."""

    def trust(self, observation: Observation) -> None:
        """Take note of an observation that the gate has allowed for this run."""

    async def tools(self) -> list[Tool]:
        """The server's tools as they are now."""

    @property
    def offer(self) -> Definitions:
        """The definitions behind `tools`, for the lock file."""

    async def changed(self, *, look: bool) -> set[str]:
        """The keys of the definitions that are known to have changed. `look` asks the server, but does not insist."""

    async def verify(self) -> set[str]:
        """As `changed`, before a call. Raises `CallNotSent` if the server does not say."""
