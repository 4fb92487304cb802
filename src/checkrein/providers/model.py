"""What the loop needs of a model."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from ..messages import Media, Message, Usage
from ..redaction import Secrets
from .reply import Reply


@dataclass(frozen=True, eq=False)
class ToolSpec:
    """A tool as a model is told of it."""

    name: str
    description: str
    schema: dict[str, Any]


@dataclass(slots=True, kw_only=True)
class Request:
    system: str | None
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    tool_choice: str = "auto"
    max_tokens: int | None = None
    tool_media: bool = True
    """False once the model has refused media that a tool returned."""
    attempt: int = 0
    """How often this request has failed already."""


class Connection(Protocol):
    async def respond(self, request: Request, reply: Reply) -> None:
        """Make one attempt, writing into `reply` as the answer arrives. Raises `ProviderError`."""


class Model(Protocol):
    @property
    def provider_name(self) -> str: ...

    @property
    def name(self) -> str:
        """`provider/model`."""

    @property
    def max_tokens(self) -> int | None:
        """The output cap of a request."""

    @property
    def cost(self) -> Callable[[Usage], float] | None:
        """Gives dollars for usage; None if the model is unpriced."""

    def takes(self, media: Media) -> bool: ...

    def connect(self, secrets: Secrets) -> AbstractAsyncContextManager[Connection]: ...
