"""One attempt at a model request: send it, frame the stream, and decide whether the reply is whole."""

import asyncio
import re
from contextlib import aclosing
from typing import Any

import httpx2
import msgspec

from ..errors import ProviderError
from ..remote.http import never_sent
from .dialects.base import Dialect, Json
from .failures import http_failure, read_failure
from .model import Request, ToolSpec
from .reply import Reply
from .senders import Send

LARGEST_FRAME = 64 * 2**20  # A frame can hold a generated image.
LARGEST_STREAM = 256 * 2**20
_LARGEST_ERROR = 2**16
_USAGE_WAIT = 5.0  # Seconds to wait for usage that trails a finished reply.
_CLOSE_WAIT = 0.25  # Reading to the end of the body lets the connection be used again.
_ENDS_IN_HIGH_SURROGATE = re.compile(r'(?<!\\)\\u[dD][89abAB]\w\w(?=")')
_BEFORE_LOW_SURROGATE = re.compile(r'(?<=")(?=\\u[dD][c-fC-F])')

_decode = msgspec.json.Decoder().decode


class StreamingConnection:
    def __init__(self, dialect: Dialect, send: Send) -> None:
        self._dialect = dialect
        self._send = send
        self._declared: dict[ToolSpec, Json] = {}

    async def respond(self, request: Request, reply: Reply) -> None:
        body = self._dialect.encode(
            request, [self._declared.get(tool) or self._declare(tool) for tool in request.tools]
        )
        streaming = False
        try:
            async with asyncio.timeout(self._dialect.settings.network.total_timeout) as deadline:
                async with aclosing(await self._send(body)) as response:
                    await _check_start(response)
                    streaming = True
                    await _read_frames(response, self._dialect, reply, deadline)
        except ProviderError as error:
            # A 500, 502 or 504 can come after the model has run; these others come before.
            turned_away = error.status is not None and (error.status < 500 or error.status in (503, 529))
            reply.may_be_billed = streaming or not turned_away or error.status == 408
            raise
        except Exception as error:  # Each SDK and HTTP library has errors of its own for a broken connection.
            reply.may_be_billed = streaming or not never_sent(error)
            if reply.finish is None:  # After the provider's end marker, a broken connection loses nothing.
                raise _connection_failure(error) from None
        if reply.finish is None:
            raise ProviderError("The stream ended before the reply did.", kind="transient")

    def _declare(self, tool: ToolSpec) -> Json:
        return self._declared.setdefault(tool, self._dialect.declaration(tool))


def _connection_failure(error: Exception) -> ProviderError:
    if isinstance(error, TimeoutError):
        return ProviderError("The reply took longer than network.total_timeout.", kind="transient")
    # A refused certificate or an oversized frame would only happen again.
    final = isinstance(error, httpx2.SSEError) or "CERTIFICATE_VERIFY_FAILED" in str(error)
    words = f"The connection failed: {str(error).rstrip('.') or type(error).__name__}."
    return ProviderError(words, kind="permanent" if final else "transient")


async def _check_start(response: httpx2.Response) -> None:
    """The status comes first: an error's body is not a stream, whatever its content type says."""
    content_type = response.headers.get("content-type", "").lower()
    if response.is_success and content_type.startswith("text/event-stream"):
        return
    body = b""
    async for chunk in response.aiter_bytes():
        if len(body := body + chunk) > _LARGEST_ERROR:
            break
    if not response.is_success:
        raise http_failure(response.status_code, response.headers, body)
    if b'"error"' in body:
        raise http_failure(None, response.headers, body)
    start = " ".join(body[:200].decode(errors="replace").split())
    raise ProviderError(f"Expected an event stream, got {content_type or 'no content type'}. Check base_url. {start}")


async def _read_frames(response: httpx2.Response, dialect: Dialect, reply: Reply, deadline: asyncio.Timeout) -> None:
    response.encoding = "utf-8-sig"  # As the SSE standard says, whatever the header does.
    feed = dialect.decoder(reply)
    size, now, mender = 0, asyncio.get_running_loop().time, _SurrogateMender()
    async for event in httpx2.EventSource(response, max_event_size=LARGEST_FRAME):
        data = event.data
        if (size := size + len(data)) > LARGEST_STREAM:
            raise ProviderError(f"The reply is over the limit of {LARGEST_STREAM >> 20} MiB.")
        try:
            if data.startswith("{") or data.lstrip().startswith("{"):
                frame = mender.decode(data) if mender.held or "\\u" in data else _decode(data)
                if event.event == "error" or frame.get("error"):
                    raise read_failure(frame)
                feed(frame)
            elif event.event == "error":
                raise read_failure(data)
            elif data.strip() == "[DONE]" and dialect.ends_on_done and _looks_whole(reply):
                reply.finish = reply.finish or "stop"
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            words = f"The stream held a frame that makes no sense ({type(error).__name__}: {error}): {data[:200]}"
            raise ProviderError(words, kind="transient") from None
        if reply.finish and not deadline.expired():
            # A server that stays open after the reply must not hold the run.
            deadline.reschedule(now() + (_CLOSE_WAIT if data == "[DONE]" else _USAGE_WAIT))


def _looks_whole(reply: Reply) -> bool:
    """Something must have been said, and a call that has only its name may have been cut short."""
    return bool(reply.drafts) and all(draft.pieces for draft in reply.drafts if draft.kind == "call")


class _SurrogateMender:
    """Gateways written in JavaScript can split an emoji between two frames, leaving neither valid."""

    held = ""

    def decode(self, data: str) -> Any:
        if self.held:
            data, mended = _BEFORE_LOW_SURROGATE.subn(lambda _: self.held, data, count=1)
            self.held = "" if mended else self.held
        if found := _ENDS_IN_HIGH_SURROGATE.search(data):
            self.held, data = found[0], data[: found.start()] + data[found.end() :]
        return _decode(data)
