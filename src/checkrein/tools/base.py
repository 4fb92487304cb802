"""What the door needs of a tool, of whatever kind."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from ..messages import Media, Outcome
from ..providers.model import ToolSpec
from ..schemas import Schema

if TYPE_CHECKING:
    from ..remote.lock import Offer
    from ..remote.server import Server

DEFAULT_TIMEOUT = 300.0


class Returned(NamedTuple):
    text: str
    outcome: Outcome = "ok"
    media: tuple[Media, ...] = ()


Action = Callable[[], Awaitable[Returned]]


class InvalidArguments(Exception):
    """Arguments fit the schema, but not a rule that a schema cannot state."""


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


@dataclass(frozen=True, eq=False, kw_only=True)
class Tool(ToolSpec):
    """A tool on offer."""

    checker: Schema
    prepare: Callable[[dict[str, Any]], Action]
    """Takes arguments that fit the schema and gives the call, not yet made. May raise `InvalidArguments`."""
    timeout: float | None = DEFAULT_TIMEOUT
    idempotent: bool = False
    ask: bool = False
    server: str | None = None
    source: Source | None = None
    delegates: bool = False
    """It runs a sub-agent."""
    built_in: bool = False

    def __repr__(self) -> str:
        return f"Tool({self.name!r})"
