"""One of an agent's servers, with what the gate last learnt of it."""

import hashlib
import uuid
from collections import Counter
from collections.abc import Sequence
from contextlib import aclosing, suppress
from typing import Any, Protocol

from .._base.errors import SetupError
from .._base.secrets import Secrets
from ..preflight import Observation, Target
from ..preflight.causes import causes_of
from ..tools.base import Tool
from ..tools.context import current_run
from .a2a.settings import A2ASettings
from .lock import Definitions
from .mcp.settings import MCPSettings
from .settings import ServerSettings


class Server:
    def __init__(self, settings: ServerSettings, name: str, secrets: Secrets) -> None:
        self.settings = settings
        self.name = name
        self.kind = "a2a" if isinstance(settings, A2ASettings) else "mcp"
        self.address: str | None = None
        """The IP address that the last allowed probe reached, and so the one that calls go to."""
        self.card: dict[str, Any] | None = None
        """An A2A agent's card as last probed, cut down to the approved interface. A run goes by its own probes."""
        self._card_json: str | None = None
        self.target = _target(settings, secrets) if settings.url else None
        """None for a child process, which is not probed."""
        self.is_personal = settings.auth is not None and not isinstance(settings.auth, str)
        """Whether its credentials can differ from run to run."""
        self.is_shared = settings.shared if isinstance(settings, MCPSettings) else not self.is_personal
        """Whether all runs use one session. That of an A2A agent is only sockets."""
        self.max_sessions = settings.max_sessions if isinstance(settings, MCPSettings) else None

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


def _target(settings: ServerSettings, secrets: Secrets) -> Target:
    from .client import auth_of

    url = str(settings.url)
    common: dict[str, Any] = {"headers": settings.headers, "auth": auth_of(settings, secrets)}
    try:
        if isinstance(settings, A2ASettings):
            return Target(url, "a2a", card=settings.card, trusted_keys=settings.trusted_keys, **common)
        return Target(url, "mcp", **common)
    except (TypeError, ValueError) as error:
        raise SetupError(f"The server {settings.label!r} is not valid. {error}") from None


def name_servers(described: Sequence[ServerSettings], secrets: Secrets) -> list[Server]:
    """Each gets its label, numbered from that label's second use on."""
    uses: Counter[str] = Counter()
    servers = []
    for settings in described:
        uses[settings.label] += 1
        number = str(uses[settings.label]) if uses[settings.label] > 1 else ""
        servers.append(Server(settings, settings.label + number, secrets))
    return servers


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
