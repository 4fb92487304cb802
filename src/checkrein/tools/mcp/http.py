"""A server reached over streamable HTTP."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import httpx2
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client

from ...preflight.urls import without_secrets
from ...remote.http import ServerClient
from ...remote.server import Server


class ServerEndpoint:
    has_exited = False

    def __init__(self, server: Server) -> None:
        self._server = server
        self._url = str(server.settings.url)

    async def detail(self) -> str:
        return f" ({without_secrets(self._url)})"

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        async with (
            _Client(self._server) as client,
            # The client bounds each reply, so events need no bound of their own.
            streamable_http_client(
                self._url, http_client=client, max_sse_event_size=None, keep_open_on_network_error=True
            ) as streams,
        ):
            yield streams


class _Client(ServerClient):
    """Keeps what the SDK would drop of a failed request: whether the server can have acted on it."""

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        response = await super().send(request, **options)
        if response.status_code < 400 or request.method != "POST":
            return response
        body = await response.aread()
        if response.status_code == 400 and MCP_SESSION_ID in request.headers and b"session" in body.lower():
            response.status_code = 404  # Many servers say 400 for a session that they lost; the standard says 404.
        elif response.is_server_error and b'"tools/call"' in request.content:
            raise httpx2.ReadError(f"HTTP {response.status_code}")  # A gateway may have passed the call on.
        return response
