"""A live MCP server: connecting, listing its tools, calling them, and connecting again when it is lost."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import mcp_types as types
from mcp import Client
from mcp.client.oauth import AuthorizationRequiredError
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from ...errors import CheckreinError, ServerError, SetupError, did_you_mean, first_line
from ...messages import UNKNOWN_OUTCOME
from ...preflight.causes import causes_of
from ...preflight.http import Refused, never_sent
from ...remote.connection import Source
from ...remote.lock import Offer
from ...remote.server import Server
from ...run.context import idempotency_key
from ...schemas import Schema
from ...tasks import Owned, root_cause
from ..base import Returned, Tool
from .content import read_result
from .http import ServerEndpoint
from .listing import Listing
from .process import ServerProcess
from .settings import MCPSettings

MOST_UNASKED = 100_000  # Lines from a child process, from one listing to the next.
_TOO_DEEP = "Invalid JSON: recursion limit exceeded"
_MANY_TOOLS = 50  # Listing more than this is slow, so it is done before a call and not after it too.
_QUICK_LOOK = 5.0  # Seconds. A server that is slow to list its tools must not hold up the next model call.


class _Session:
    """One connection, from its handshake until it is lost or closed."""

    def __init__(self, server: Server, settings: MCPSettings) -> None:
        self._settings = settings
        self.link = ServerEndpoint(server) if settings.url else ServerProcess(settings)
        self.listing = Listing()
        self.announced_change = False
        self.unasked = 0
        self.owned = Owned(self._open())
        self.lost = False

    @asynccontextmanager
    async def _open(self) -> AsyncIterator[tuple[Client, list[types.Tool]]]:
        server = self._settings
        try:
            async with (
                asyncio.timeout(server.start_timeout) as deadline,
                Client(
                    self.link.open(), cache=None, message_handler=self._hear, middleware=[self.listing.middleware]
                ) as client,
            ):
                listed = await self.listing.tools(client)
                deadline.reschedule(None)
                yield client, listed
        except Exception as error:
            if isinstance(cause := root_cause(error), CheckreinError):
                raise cause from None
            reason = (
                f"no answer within start_timeout ({server.start_timeout:g} s)" if deadline.expired() else _words(cause)
            )
            raise ServerError(
                f"Cannot use the MCP server {server.label!r}: {reason}.{await self.link.detail()}"
            ) from None

    async def _hear(self, message: object) -> None:
        self.announced_change |= isinstance(message, types.ToolListChangedNotification)
        if isinstance(self.link, ServerProcess):  # The SDK passes over such lines, and leaves calls waiting.
            self.unasked += 1
            if isinstance(message, Exception) and _TOO_DEEP in str(message):
                self.link.stop_for("JSON that is nested too deeply")
            elif self.unasked == MOST_UNASKED:
                self.link.stop_for(f"{MOST_UNASKED:,} lines that answer no request")


class MCPConnection:
    def __init__(self, server: Server, settings: MCPSettings) -> None:
        self.server = server
        self._settings = settings
        self._session = _Session(server, settings)
        self._renewing = asyncio.Lock()
        self._definitions: dict[str, Any] = {}
        self._compared = self._session
        self._listed: list[types.Tool] = []
        self._changed: set[str] = set()
        self._looking = asyncio.Lock()
        self._looks_begun = 0
        self._last_look_answered = 0

    async def close(self) -> None:
        await self._session.owned.close()

    async def tools(self) -> list[Tool]:
        """The allowed tools, once the server is up."""
        _, self._listed = await self._session.owned.get()
        offered = {tool.name: tool for tool in self._listed}
        self._definitions = {name: _definition(offered[name]) for name in _allowed(self._settings, list(offered))}
        return [self._tool(offered[name]) for name in self._definitions]

    @property
    def offer(self) -> Offer:
        return Offer(self._definitions, takes_all="*" in (*self._settings.allow, *self._settings.ask))

    async def changed(self, *, look: bool, patient: bool = False) -> set[str] | None:
        """A server need not announce a change, and one that means harm will not, so it is asked."""
        if not (patient or (look and len(self._listed) <= _MANY_TOOLS) or self._session.announced_change):
            return self._changed
        needed = self._looks_begun + 1
        await asyncio.sleep(0)  # The other calls of this turn arrive, and one listing serves them all.
        try:
            async with asyncio.timeout(self._settings.timeout if patient else _QUICK_LOOK), self._looking:
                if self._last_look_answered < needed:
                    self._looks_begun += 1
                    await self._look()
                    self._last_look_answered = self._looks_begun
        except Exception as error:
            refused = any(isinstance(cause, Refused) for cause in causes_of(error))
            self.server.refusal = f"Its server cannot be used: {_words(error)}." if refused else ""
            return None
        return self._changed

    async def _look(self, *, may_retry: bool = True) -> None:
        session = await self._live_session()
        client, _ = await session.owned.get()
        session.announced_change, session.unasked = False, 0
        try:
            listed = await session.listing.tools(client)
        except (SessionNotFoundError, ConnectionClosedError) as error:
            session.lost |= isinstance(error, SessionNotFoundError) or not self._settings.url
            if not may_retry:
                raise
            return await self._look(may_retry=False)
        return self._compare(session, listed)

    def _compare(self, session: _Session, listed: list[types.Tool]) -> None:
        if listed != self._listed:  # Quick, since an unchanged page gives the very same objects.
            now = {tool.name: _definition(tool) for tool in listed if tool.name in self._definitions}
            self._changed = {name for name, definition in self._definitions.items() if now.get(name) != definition}
        self._compared, self._listed = session, listed

    def _tool(self, listed: types.Tool) -> Tool:
        server = self._settings
        try:
            checker = Schema(listed.input_schema)
        except ValueError as error:
            raise SetupError(
                f"The tool {listed.name!r} of the MCP server {server.label!r} has a schema that cannot be checked "
                f"({error}). Leave it out of `allow`."
            ) from None
        return Tool(
            listed.name,
            listed.description or listed.title or "",
            listed.input_schema,
            checker=checker,
            prepare=lambda arguments: partial(self._call, listed.name, arguments),
            timeout=server.timeout,
            idempotent=not {"*", listed.name}.isdisjoint(server.idempotent),  # The server's own hints are not trusted.
            ask=listed.name in server.ask or ("*" in server.ask and listed.name not in server.allow),
            server=self.server.name,
            source=Source(self, listed.name),
        )

    async def _live_session(self) -> _Session:
        async with self._renewing:
            session = self._session
            if session.lost or session.owned.is_over or session.link.has_exited:
                await session.owned.close()
                self._session = _Session(self.server, self._settings)
            return self._session

    async def _call(self, name: str, arguments: dict[str, Any], *, may_resend: bool = True) -> Returned:
        session = await self._live_session()
        key: Any = {"checkrein/idempotencyKey": idempotency_key()}
        try:
            client, listed = await session.owned.get()
        except CheckreinError as error:
            return Returned(f"The call was not made. {error}", "not_run")
        if session is not self._compared:  # A new session may be with a new version of the server.
            self._compare(session, listed)
        if name in self._changed:
            return Returned("The call was not made: the tool's definition has changed.", "not_run")
        try:
            return read_result(await client.call_tool(name, arguments, meta=key))
        except SessionNotFoundError:  # The server did not act, so a new session may carry the same call.
            session.lost = True
            if may_resend:
                return await self._call(name, arguments, may_resend=False)
            return Returned("The call was not made: the server keeps losing its session.", "not_run")
        except Exception as error:
            if never_sent(error) or isinstance(error.__cause__ or error, AuthorizationRequiredError):
                return Returned(f"The call was not made: {_words(error)}.", "not_run")
            if isinstance(error, MCPError) and error.code not in (types.CONNECTION_CLOSED, types.PARSE_ERROR):
                return Returned(f"The server answered with an error: {error}", "error")
            session.lost |= isinstance(error, ConnectionClosedError) and not self._settings.url
            said = f"The call was sent, but no usable result came back ({_words(error)}). {UNKNOWN_OUTCOME}"
            return Returned(said + await session.link.detail(), "unknown")


def _definition(tool: types.Tool) -> dict[str, Any]:
    """All that says what a tool does; not its icons or metadata."""
    fields = {"title", "description", "input_schema", "output_schema", "annotations"}
    return tool.model_dump(mode="json", by_alias=True, exclude_none=True, include=fields)


def _words(error: BaseException) -> str:
    cause = error.__cause__ if isinstance(error, ConnectionClosedError) and error.__cause__ else error
    return "the reply is nested too deeply" if _TOO_DEEP in str(cause) else first_line(cause)


def _allowed(server: MCPSettings, offered: list[str]) -> list[str]:
    listing = f"It offers: {', '.join(offered) or 'no tools'}."
    if not (server.allow or server.ask):
        raise SetupError(
            f'The MCP server {server.label!r} needs `allow`: the tools to use, or "*" for all. {listing}',
            setting=("mcp", server.label),
        )
    for setting in ("allow", "ask", "idempotent"):
        for name in sorted(set(getattr(server, setting)) - {"*", *offered}):
            raise SetupError(
                f"`{setting}` names {name!r}, which the MCP server {server.label!r} does not offer."
                f"{did_you_mean(name, offered)} {listing}",
                setting=("mcp", server.label, setting, name),
            )
    return [name for name in offered if not {name, "*"}.isdisjoint([*server.allow, *server.ask])]
