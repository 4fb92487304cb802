"""What the loop needs of a model."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any, Protocol, TypeVar, cast

import msgspec

from ..messages import Media, Message
from ..redaction import Secrets
from .prices import Pricing
from .reply import Reply
from .tool_schemas import portable_schema

T = TypeVar("T")
Memo = dict[Hashable, tuple[Sequence[Message], Any]]
"""What has been worked out from a conversation's messages, and from which."""


@dataclass(frozen=True, eq=False)
class ToolSpec:
    """A tool as a model is told of it."""

    name: str
    description: str
    schema: dict[str, Any]

    @cached_property
    def longest_schema(self) -> msgspec.Raw:
        """The schema as JSON, in the longest form that is sent: inlining its definitions can make it grow."""
        forms = (self.schema, portable_schema(self.schema), portable_schema(self.schema, inline=False))
        return msgspec.Raw(max(map(msgspec.json.encode, forms), key=len))


class Thread:
    """An identity that all the requests of one run or chat share, those of its sub-agents and judges too."""


@dataclass(slots=True, kw_only=True)
class Request:
    system: str | None
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    tool_choice: str = "auto"
    max_tokens: int | None = None
    tool_media: bool = True
    """False once the model has refused media that a tool returned."""
    thread: Thread = field(default_factory=Thread)
    memo: Memo = field(default_factory=dict, repr=False, compare=False)

    def fold(self, key: Hashable, start: Callable[[], T], add: Callable[[T, Message], T]) -> T:
        """Fold the messages, going on from the last request's result if they have only been added to since."""
        seen, value = self.memo.pop(key, ((), None))
        if not seen or self.messages[: len(seen)] != seen:
            seen, value = (), start()
        value = reduce(add, self.messages[len(seen) :], value)
        self.memo[key] = self.messages, value
        return cast(T, value)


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
    def uncapped_tokens(self) -> int:
        """The most output tokens that one request can be billed for beyond its cap. For most models, 0."""

    @property
    def pricing(self) -> Pricing | None:
        """None if the model is unpriced."""

    def most_tokens(self, media: Media) -> int:
        """The most input tokens that this media can come to."""

    def check_key(self) -> None:
        """Raise `SetupError` if a request could not be signed."""

    def takes(self, media: Media) -> bool: ...

    def connect(self, secrets: Secrets) -> AbstractAsyncContextManager[Connection]: ...
