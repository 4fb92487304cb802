"""A scripted model, for tests and the demo."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from ..errors import ProviderError, SetupError
from ..messages import Finish, Media, Usage
from ..redaction import Secrets
from ..threads import call_user_code
from .failures import read_failure
from .model import Connection, Request, Thread
from .prices import Pricing
from .reply import Reply


@dataclass(frozen=True)
class MockCall:
    name: str
    arguments: dict[str, Any] | str = field(default_factory=dict)
    """A string is sent as it is, so it can be broken JSON."""


@dataclass(frozen=True)
class MockTurn:
    """One reply, in full."""

    text: str = ""
    calls: Sequence[MockCall] = ()
    thinking: str = ""
    finish: Finish = "stop"
    usage: Usage | None = None
    """By default, a token for every four characters."""
    error: ProviderError | None = None
    """Raised after the text has streamed."""
    delay: float = 0
    """Seconds before each word."""


Reaction = str | MockCall | Sequence[MockCall] | MockTurn | ProviderError
Step = Reaction | Callable[[Request], Reaction]


class Mock:
    """A model that follows a script: `Agent(Mock([Mock.call("add", a=1, b=2), "It is 3."]))`.

    Every run and every chat starts at the top, so they can overlap; a chat that is given a history skips a reply for
    each one in it. Sub-agents and judges that use the same mock take the next replies. Without a script, it echoes.
    """

    def __init__(self, script: Iterable[Step] | None = None) -> None:
        if isinstance(script, str):
            raise SetupError("A mock's script is a list of replies, not one string.")
        self.script = None if script is None else tuple(script)
        self.requests: list[Request] = []
        """What a scripted mock was asked, for tests to inspect."""
        self._places: WeakKeyDictionary[Thread, int] = WeakKeyDictionary()

    @staticmethod
    def call(name: str, /, **arguments: Any) -> MockCall:
        return MockCall(name, arguments)

    @staticmethod
    def error(status: int, message: str = "A scripted failure.", *, retry_after: float = 0) -> ProviderError:
        """A failure, treated as the same HTTP error from a real provider would be."""
        error = read_failure(message, status)
        error.retry_after = retry_after
        return error

    def skip(self, thread: Thread, replies: int) -> None:
        self._places.setdefault(thread, replies)

    async def respond(self, request: Request, reply: Reply) -> None:
        place = self._places.get(request.thread) or sum(message.provider == "mock" for message in request.messages)
        self._places[request.thread] = place + 1
        turn = await self._turn(request, place)
        for kind, text in (("thinking", turn.thinking), ("text", turn.text)):
            draft = reply.open("text" if kind == "text" else "thinking")
            for word in re.findall(r"\s*\S+|\s+", text):
                await asyncio.sleep(turn.delay)
                reply.write(draft, word)
        if error := turn.error:  # A copy, since the script serves many runs.
            reply.may_be_billed = bool(turn.text or turn.thinking)
            raise ProviderError(str(error), kind=error.kind, status=error.status, retry_after=error.retry_after)
        for call in turn.calls:
            reply.write_arguments(reply.open("call", name=call.name), call.arguments)
        asked = len(request.system or "") + sum(len(message.text) for message in request.messages)
        written = sum(len(piece) for draft in reply.drafts for piece in draft.pieces)
        usage = turn.usage or Usage(1 + asked // 4, 1 + written // 4)
        cut_off = request.max_tokens is not None and usage.output_tokens > request.max_tokens
        reply.report(replace(usage, output_tokens=request.max_tokens) if cut_off else usage)
        reply.finish = "length" if cut_off else turn.finish

    async def _turn(self, request: Request, place: int) -> MockTurn:
        if self.script is None:
            return MockTurn(f"Mock reply to: {request.messages[-1].text}")
        self.requests.append(request)
        if place >= len(self.script):
            raise ProviderError(f"The script has {len(self.script)} replies, and the run asked for one more.")
        step = self.script[place]
        match await call_user_code(step, request) if callable(step) else step:
            case MockTurn() as turn:
                return turn
            case str(text):
                return MockTurn(text)
            case ProviderError() as error:
                return MockTurn(error=error)
            case MockCall() as call:
                return MockTurn(calls=[call])
            case [*calls] if all(isinstance(call, MockCall) for call in calls):
                return MockTurn(calls=calls)
            case other:
                raise SetupError(f"Reply {place + 1} of the mock's script is a {type(other).__name__}, not a reply.")


@dataclass(frozen=True)
class MockModel:
    """A mock with one agent's settings."""

    mock: Mock
    max_tokens: int | None
    pricing: Pricing | None
    provider_name: str = "mock"
    name: str = "mock"
    uncapped_tokens: int = 0

    def most_tokens(self, media: Media) -> int:
        return 0

    def check_key(self) -> None:
        """It needs none."""

    def takes(self, media: Media) -> bool:
        return True

    @asynccontextmanager
    async def connect(self, secrets: Secrets) -> AsyncIterator[Connection]:
        yield self.mock
