"""An agent's connections: the model's sockets, which overlapping runs share, and each run's servers."""

import asyncio
import importlib
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from ..providers.model import Connection, Model
from ..redaction import Secrets
from ..remote.connection import ServerConnection, Session
from ..remote.lock import Lock, Offer
from ..remote.server import Server
from ..remote.sessions import Claim, Owner, Sessions
from ..tasks import Owned, together
from ..threads import in_thread, load_off_loop
from ..tools.a2a.settings import A2ASettings
from ..tools.base import Tool
from ..tools.mcp.settings import MCPSettings
from ..tools.toolbox import name_tools
from .for_whom import context_key


@dataclass(frozen=True)
class Connections:
    """What one run talks to."""

    model: Connection
    tools: dict[str, Tool]
    servers: Sequence[ServerConnection] = ()
    instructions: dict[str, str] = field(default_factory=dict)
    """What each server says about how to use it, by the server's name."""


@dataclass
class _Shared:
    model: Owned[Connection]
    holders: int = 0


@dataclass
class _Block:
    """The `with agent:` blocks that are open on one event loop."""

    owner: Owner = field(default_factory=lambda: Owner("block"))
    depth: int = 0
    locked: dict[str, Offer] | None = None
    """The offers that last passed the lock, which spare the block's runs from reading the file."""


class Pool:
    def __init__(
        self,
        model: Model,
        secrets: Secrets,
        local: Sequence[Tool] = (),
        servers: Sequence[Server] = (),
        reserved: Sequence[str] = (),
        lock: Lock | None = None,
    ) -> None:
        self._model = model
        self._secrets = secrets
        self._local = local
        self._reserved = reserved
        self.servers = servers
        self.lock = lock
        self._shared: dict[asyncio.AbstractEventLoop, _Shared] = {}
        self._blocks: dict[asyncio.AbstractEventLoop, _Block] = {}
        self._sdks_loaded = False

    def local_tools(self) -> dict[str, Tool]:
        return self._named_local

    @cached_property
    def _named_local(self) -> dict[str, Tool]:
        return name_tools(self._local)

    @property
    def block(self) -> Owner | None:
        """The owner of the sessions that `with agent:` keeps, if such a block is open on this event loop."""
        block = self._blocks.get(asyncio.get_running_loop())
        return block.owner if block else None

    @asynccontextmanager
    async def model(self) -> AsyncIterator[Connection]:
        """The model's sockets, open for as long as any run or block on this event loop holds them."""
        loop = asyncio.get_running_loop()
        shared = self._shared.get(loop)
        if shared is None or shared.model.is_over:
            shared = self._shared[loop] = _Shared(Owned(self._model.connect(self._secrets)))
        shared.holders += 1
        try:
            yield await shared.model.get()
        finally:
            shared.holders -= 1
            if not shared.holders:
                if self._shared.get(loop) is shared:
                    del self._shared[loop]
                await shared.model.close()

    @asynccontextmanager
    async def hold(self) -> AsyncIterator[None]:
        """`with agent:`. It starts the sessions that runs with no context will use. The gate comes before this."""
        loop = asyncio.get_running_loop()
        block = self._blocks.setdefault(loop, _Block())
        block.depth += 1
        try:
            async with self.model():
                servers = [server for server in self.servers if not await server.needs_a_run()]
                async with self.lease(servers, Claim(block.owner, context_key(), [object()])) as live:
                    await self.tools_of(live)
                yield
        finally:
            block.depth -= 1
            if not block.depth:
                del self._blocks[loop]
                await block.owner.end()

    @asynccontextmanager
    async def lease(self, servers: Sequence[Server], claim: Claim) -> AsyncIterator[list[ServerConnection]]:
        """A connection to each server, once there is room for its session. No server has been contacted yet."""
        if not servers:
            yield []
            return
        if not self._sdks_loaded:
            modules = {f"checkrein.tools.{server.kind}.connection" for server in self.servers}
            await load_off_loop(lambda: [*map(importlib.import_module, modules)])
            self._sdks_loaded = True
        async with Sessions.of_this_loop().lease(servers, claim, _session_of) as sessions:
            yield [await _connection_to(*pair) for pair in zip(servers, sessions, strict=True)]

    async def tools_of(self, live: Sequence[ServerConnection]) -> tuple[dict[str, Tool], dict[str, Offer]]:
        """Every tool by its final name, once the servers are up and match the lock. The gate comes before this."""
        if not live:
            return self.local_tools(), {}
        tools, offers = await self._listed(live)
        block = self._blocks.get(asyncio.get_running_loop()) or _Block()
        if (lock := self.lock) and offers != block.locked:
            await in_thread(lambda: lock.enforce(offers))
            block.locked = offers
        return name_tools([*self._local, *tools], self._reserved), offers

    async def _listed(self, live: Sequence[ServerConnection]) -> tuple[list[Tool], dict[str, Offer]]:
        """Start every server at once."""
        listed = await together([connection.tools() for connection in live])
        redact, scrub = self._secrets.redact, self._secrets.scrub
        tools = [
            replace(tool, description=redact(tool.description), schema=scrub(tool.schema))
            for tools in listed
            for tool in tools
        ]
        return tools, {connection.server.name: connection.offer.without(self._secrets) for connection in live}

    @asynccontextmanager
    async def open_tools(self) -> AsyncIterator[tuple[dict[str, Tool], dict[str, Offer]]]:
        """`tools_of`, outside any run."""
        async with self._own_sessions() as live:
            yield await self.tools_of(live)

    @asynccontextmanager
    async def open_servers(self) -> AsyncIterator[tuple[list[Tool], dict[str, Offer]]]:
        """What the servers offer now, whatever the lock says."""
        async with self._own_sessions() as live:
            yield await self._listed(live)

    def _own_sessions(self) -> AbstractAsyncContextManager[list[ServerConnection]]:
        owner = Owner("run")
        owner.has_ended = True  # Nothing is kept open beyond the lease.
        return self.lease(self.servers, Claim(owner, context_key(), [object()]))


def _session_of(server: Server) -> Session:
    if isinstance(settings := server.settings, MCPSettings):
        from ..tools.mcp.session import MCPSession

        return MCPSession(server, settings)
    from ..tools.a2a.connection import A2ASession

    return A2ASession()


async def _connection_to(server: Server, session: Any) -> ServerConnection:
    if isinstance(settings := server.settings, MCPSettings):
        from ..tools.mcp.connection import MCPConnection

        return MCPConnection(server, settings, session, await server.credential())
    from ..tools.a2a.connection import A2AConnection

    assert isinstance(settings, A2ASettings)
    return A2AConnection(server, settings, session, await server.credential())
