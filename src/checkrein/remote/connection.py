"""What a run needs of a live server."""

from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    from ..tools.base import Tool
    from .lock import Offer
    from .server import Server


class ServerConnection(Protocol):
    """A live MCP server or A2A agent."""

    server: "Server"

    async def tools(self) -> "list[Tool]": ...

    @property
    def offer(self) -> "Offer":
        """The definitions behind `tools`, for the lock file."""

    async def changed(self, *, look: bool, patient: bool = False) -> set[str] | None:
        """The keys of the definitions that have changed. `look` asks the server; None if it did not say."""

    async def close(self) -> None: ...


class Source(NamedTuple):
    connection: ServerConnection
    key: str
