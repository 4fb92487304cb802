"""One local probe under way: its requests, and what they have shown so far."""

import uuid
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

import httpx2

from .checks import CHECK_NAMES, Check, CheckName, CheckStatus
from .http import media_type, redirect_of
from .outages import delay_asked_by
from .strict_json import STRICT_JSON, parse_object
from .target import Target

SESSION_HEADER = "mcp-session-id"


@dataclass(frozen=True)
class Answer:
    status: int
    message: dict[str, Any]
    """The card or the JSON-RPC response. Empty if none came."""
    is_garbled: bool = False

    def part(self, name: str) -> dict[str, Any]:
        part = self.message.get(name)
        return part if isinstance(part, dict) else {}


class Probe:
    """Findings are noted as they are made, so that a deadline keeps them. No detail quotes the endpoint."""

    def __init__(self, target: Target, client: httpx2.AsyncClient) -> None:
        self.target = target
        self.client = client
        self.checks = {name: Check(name, "unknown", "the probe did not get that far") for name in CHECK_NAMES}
        self.sessions: set[str] = set()
        self.card: dict[str, Any] | None = None
        self.interface_url: str | None = None
        self.conclusive = True
        self.retry_after: float | None = None
        self.redirect: str | None = None

    def note(self, name: CheckName, status: CheckStatus, detail: str) -> None:
        self.checks[name] = Check(name, status, detail)

    def note_miss(self, name: CheckName, answer: Answer, detail: str) -> None:
        """A check fails only if the endpoint itself answered wrongly, not if the request was turned away."""
        if answer.status in (401, 403):
            self.note(name, "unknown", f"HTTP {answer.status}: credentials are missing or were refused")
        elif answer.status in (402, 408, 429) or not _is_from_endpoint(answer.status):
            self.note(name, "unknown", f"the request was turned away with HTTP {answer.status}")
        else:
            self.note(name, "failed", f"its reply is not {STRICT_JSON}" if answer.is_garbled else detail)

    async def get(self, url: httpx2.URL) -> Answer:
        async with self.client.stream("GET", url) as response:
            self.note_answer(response)
            card = parse_object(await response.aread()) if response.is_success else {}
            return Answer(response.status_code, card or {}, card is None and media_type(response) == "application/json")

    async def call(self, url: str, method: str, params: Mapping[str, Any], headers: Mapping[str, str]) -> Answer:
        request = {"jsonrpc": "2.0", "id": uuid.uuid4().hex, "method": method, "params": params}
        async with self.client.stream("POST", url, json=request, headers=headers) as response:
            self.note_answer(response)
            if session := response.headers.get(SESSION_HEADER):
                self.sessions.add(session)
            return await _response_to(request["id"], response)

    def note_answer(self, response: httpx2.Response) -> None:
        status = response.status_code
        if (delay := delay_asked_by(response)) is not None:
            self.retry_after = max(delay, self.retry_after or 0)
        if delay is not None or status in (401, 402, 403, 407):
            self.conclusive = False
        if response.has_redirect_location:
            self.redirect = redirect_of(response)
        hint = ", a redirect, which is not followed; if it leads to the server, give that URL" * response.is_redirect
        if self.target.route.proxy:
            hint += " through a proxy, so its address was not pinned"
        found: CheckStatus = "proven" if _is_from_endpoint(status) else "failed"
        self.note("endpoint_reachable", found, f"it answered HTTP {status}{hint}")


def _is_from_endpoint(status: int) -> bool:
    return status // 100 in (2, 4) and status != 407  # Only a proxy answers 407.


async def _response_to(request_id: object, response: httpx2.Response) -> Answer:
    answer = Answer(response.status_code, {})
    async with aclosing(_bodies(response)) as bodies:
        async for body in bodies:
            message = parse_object(body)
            if message and message.get("jsonrpc") == "2.0" and message.get("id") == request_id:
                return Answer(response.status_code, message)
            answer = Answer(response.status_code, {}, is_garbled=message is None and bool(body))
    return answer


async def _bodies(response: httpx2.Response) -> AsyncGenerator[bytes]:
    if media_type(response) == "application/json":
        yield await response.aread()
    elif media_type(response) == "text/event-stream":
        async for event in httpx2.EventSource(response, max_event_size=None):  # The client bounds the whole stream.
            yield event.data.encode()
