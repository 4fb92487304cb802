"""What a run needs of a live server."""

from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    from ..preflight import Observation
    from ..tools.base import Tool
    from .lock import Offer
    from .server import Server


class Session(Protocol):
    """The sockets or the process of one server, and whatever state the server keeps there. It opens on first use."""

    async def close(self) -> None: ...


class ServerConnection(Protocol):
    """One run's use of an MCP server or A2A agent, pinned to the definitions that `tools` gave."""

    server: "Server"
    credential: str
    """Tells this run's credentials from those of others. See `Server.credential`."""

    def trust(self, observation: "Observation") -> None:
        """Take note of an observation that the gate has allowed for this run."""

    async def tools(self) -> "list[Tool]":
        """The server's tools as they are now."""

    @property
    def offer(self) -> "Offer":
        """The definitions behind `tools`, for the lock file."""

    async def changed(self, *, look: bool) -> set[str]:
        """The keys of the definitions that are known to have changed. `look` asks the server, but does not insist."""

    async def verify(self) -> set[str]:
        """As `changed`, before a call. Raises `CallNotSent` if the server does not say."""


class Source(NamedTuple):
    connection: ServerConnection
    key: str
