"""One local probe under way: its requests, and what they have shown so far."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import httpx2

from .checks import CHECK_NAMES, Check, CheckName, CheckStatus
from .http import media_type
from .strict_json import parse_object
from .target import Target

SESSION_HEADER = "mcp-session-id"


@dataclass(frozen=True)
class Answer:
    status: int
    message: dict[str, Any]
    """The card or the JSON-RPC response. Empty if none came."""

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

    def note(self, name: CheckName, status: CheckStatus, detail: str) -> None:
        self.checks[name] = Check(name, status, detail)

    def note_miss(self, name: CheckName, answer: Answer, detail: str) -> None:
        """A check fails only if the endpoint itself answered wrongly, not if the request was turned away."""
        if answer.status in (401, 403):
            self.note(name, "unknown", f"HTTP {answer.status}: credentials are missing or were refused")
        elif answer.status in (402, 429) or not _is_from_endpoint(answer.status):
            self.note(name, "unknown", f"the request was turned away with HTTP {answer.status}")
        else:
            self.note(name, "failed", detail)

    async def get(self, url: httpx2.URL) -> Answer:
        async with self.client.stream("GET", url) as response:
            self._note_answer(response)
            return Answer(response.status_code, (response.is_success and parse_object(await response.aread())) or {})

    async def call(self, url: str, method: str, params: Mapping[str, Any], headers: Mapping[str, str]) -> Answer:
        request = {"jsonrpc": "2.0", "id": uuid.uuid4().hex, "method": method, "params": params}
        async with self.client.stream("POST", url, json=request, headers=headers) as response:
            self._note_answer(response)
            if session := response.headers.get(SESSION_HEADER):
                self.sessions.add(session)
            return Answer(response.status_code, await _response_to(request["id"], response))

    def _note_answer(self, response: httpx2.Response) -> None:
        status = response.status_code
        hint = ", a redirect, which is not followed; if it leads to the server, give that URL" * response.is_redirect
        found: CheckStatus = "proven" if _is_from_endpoint(status) else "failed"
        self.note("endpoint_reachable", found, f"it answered HTTP {status}{hint}")


def _is_from_endpoint(status: int) -> bool:
    return status // 100 in (2, 4)


async def _response_to(request_id: object, response: httpx2.Response) -> dict[str, Any]:
    def matching(body: bytes) -> dict[str, Any]:
        message = parse_object(body) or {}
        return message if message.get("jsonrpc") == "2.0" and message.get("id") == request_id else {}

    if media_type(response) == "application/json":
        return matching(await response.aread())
    if media_type(response) == "text/event-stream":
        async for event in httpx2.EventSource(response, max_event_size=None):  # The client bounds the whole stream.
            if message := matching(event.data.encode()):
                return message
    return {}
