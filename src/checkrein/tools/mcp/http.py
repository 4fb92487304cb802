"""A server reached over streamable HTTP."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import httpx2
from mcp.client.oauth import BearerAuth
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client

from ...errors import SetupError
from ...redaction import Secrets, public_url
from ...threads import call_user_code
from ...tls import tls_context
from .settings import MCPSettings

LARGEST_EVENT = 128 * 2**20


class Refused(httpx2.RequestError):
    """The server turned a request away without acting on it."""


class ServerEndpoint:
    has_exited = False

    def __init__(self, server: MCPSettings, secrets: Secrets) -> None:
        self._server = server
        self._secrets = secrets
        self._last_failure = ""

    async def detail(self) -> str:
        return f" ({public_url(str(self._server.url))}{self._last_failure})"

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        server, url = self._server, str(self._server.url)
        client = _Client(
            headers=server.headers,
            auth=self._auth(server.auth),
            timeout=httpx2.Timeout(None, connect=server.start_timeout),  # Each call has a deadline of its own.
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20),
            trust_env=False,
            verify=tls_context(),
            event_hooks={"response": [self._note_failure]},
        )
        transport = streamable_http_client(
            url, http_client=client, max_sse_event_size=LARGEST_EVENT, keep_open_on_network_error=True
        )
        async with client, transport as streams:
            yield streams

    async def _note_failure(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self._last_failure = "" if response.is_success else f" answered HTTP {response.status_code}"

    def _auth(self, auth: str | Callable[[], Any] | httpx2.Auth | None) -> httpx2.Auth | None:
        if auth is None or isinstance(auth, httpx2.Auth):
            return auth
        if not (isinstance(auth, str) or callable(auth)):
            raise SetupError("auth must be a token, a function that gives one, or an httpx2.Auth.")

        async def current_token() -> str:
            token = str(auth if isinstance(auth, str) else await call_user_code(auth)).strip()
            self._secrets.add(token)
            return token

        return BearerAuth(current_token, allow_insecure_http=True)  # The caller chose the URL, as with `headers`.


class _Client(httpx2.AsyncClient):
    """Keeps what the SDK would drop of a failed request: whether the server can have acted on it."""

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        response = await super().send(request, **options)
        status = response.status_code
        # The SDK ignores `follow_redirects`, and `max_redirects=0` would also stop an auth flow's second request.
        if response.has_redirect_location:
            await response.aclose()
            target = public_url(str(request.url.join(response.headers["location"])))
            raise Refused(f"it redirects to {target}. Redirects are not followed; if that is the server, name it")
        if status < 400 or request.method != "POST":
            return response
        body = await response.aread()
        if status == 400 and MCP_SESSION_ID in request.headers and b"session" in body.lower():
            response.status_code = 404  # Many servers say 400 for a session that they lost; the standard says 404.
        elif status in (401, 403):
            raise Refused(f"HTTP {status}: the credentials were refused. Check `headers` or `auth`")
        elif status >= 500 and b'"tools/call"' in request.content:
            raise httpx2.ReadError(f"HTTP {status}")  # A gateway may have passed the call on.
        return response
