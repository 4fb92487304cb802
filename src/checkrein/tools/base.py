"""What the door needs of a tool, of whatever kind."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from ..messages import Media, Outcome
from ..providers.model import ToolSpec
from ..remote.connection import Source

DEFAULT_TIMEOUT = 300.0


class Returned(NamedTuple):
    text: str
    outcome: Outcome = "ok"
    media: tuple[Media, ...] = ()


Action = Callable[[], Awaitable[Returned]]


class InvalidArguments(Exception):
    """Arguments fit the schema, but not a rule that a schema cannot state."""


class Checker(Protocol):
    def problems(self, value: Any, /) -> list[str]:
        """Why the value is not valid; empty if it is."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Tool(ToolSpec):
    """A tool on offer."""

    checker: Checker
    prepare: Callable[[dict[str, Any]], Action]
    """Takes arguments that fit the schema and gives the call, not yet made. May raise `InvalidArguments`."""
    validated: Callable[[dict[str, Any]], object] | None = None
    """The arguments as the tool receives them, if it converts them, so that `50` and `"50.00"` compare as equal."""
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
