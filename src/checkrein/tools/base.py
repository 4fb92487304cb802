"""What the door needs of a tool, of whatever kind."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..messages import Media, Outcome
from ..providers.model import ToolSpec
from ..schemas import Schema

DEFAULT_TIMEOUT = 300.0


class Returned(NamedTuple):
    text: str
    outcome: Outcome = "ok"
    media: tuple[Media, ...] = ()


Action = Callable[[], Awaitable[Returned]]


class InvalidArguments(Exception):
    """Arguments fit the schema, but not a rule that a schema cannot state."""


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
    built_in: bool = False

    def __repr__(self) -> str:
        return f"Tool({self.name!r})"
