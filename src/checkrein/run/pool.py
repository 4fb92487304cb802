"""An agent's connections: one set for each event loop, open while any run or `with` block holds them."""

import asyncio
import importlib
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace

from ..providers.model import Connection, Model
from ..redaction import Secrets
from ..remote.connection import ServerConnection
from ..remote.lock import Lock, Offer
from ..remote.server import Server
from ..tasks import Owned, together
from ..threads import in_thread, load_off_loop
from ..tools.a2a.settings import A2ASettings
from ..tools.base import Tool
from ..tools.mcp.settings import MCPSettings
from ..tools.toolbox import name_tools


@dataclass(frozen=True)
class Connections:
    model: Connection
    tools: dict[str, Tool]
    servers: Sequence[Server] = ()
    offers: dict[str, Offer] = field(default_factory=dict)
    instructions: dict[str, str] = field(default_factory=dict)
    """What each server says about how to use it, by the server's name."""


@dataclass
class _Shared:
    connections: Owned[Connections]
    holders: int = 0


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
        self._by_loop: dict[asyncio.AbstractEventLoop, _Shared] = {}

    def local_tools(self) -> dict[str, Tool]:
        return name_tools(self._local)

    @asynccontextmanager
    async def hold(self) -> AsyncIterator[Connections]:
        loop = asyncio.get_running_loop()
        shared = self._by_loop.get(loop)
        if shared is None or shared.connections.is_over:
            shared = self._by_loop[loop] = _Shared(Owned(self._connect()))
        shared.holders += 1
        try:
            yield await shared.connections.get()
        finally:
            shared.holders -= 1
            if not shared.holders:
                if self._by_loop.get(loop) is shared:
                    del self._by_loop[loop]
                await shared.connections.close()

    @asynccontextmanager
    async def _connect(self) -> AsyncIterator[Connections]:
        async with self._model.connect(self._secrets) as model, self.open_tools() as (tools, offers):
            yield Connections(model, tools, self.servers, offers)

    @asynccontextmanager
    async def open_tools(self) -> AsyncIterator[tuple[dict[str, Tool], dict[str, Offer]]]:
        """Every tool by its final name, once the servers are up and match the lock. The gate comes before this."""
        if not self.servers:
            yield self.local_tools(), {}
            return
        async with self.open_servers() as (tools, offers):
            if lock := self.lock:
                await in_thread(lambda: lock.enforce(offers))
            yield name_tools([*self._local, *tools], self._reserved), offers

    @asynccontextmanager
    async def open_servers(self) -> AsyncIterator[tuple[list[Tool], dict[str, Offer]]]:
        """Start every server at once."""
        kinds = {server.kind for server in self.servers}
        await load_off_loop(lambda: [importlib.import_module(f"checkrein.tools.{kind}.connection") for kind in kinds])
        live = [_connection_to(server) for server in self.servers]
        try:
            listed = await together([connection.tools() for connection in live])
            redact, scrub = self._secrets.redact, self._secrets.scrub
            tools = [
                replace(tool, description=redact(tool.description), schema=scrub(tool.schema))
                for tools in listed
                for tool in tools
            ]
            yield tools, {it.server.name: it.offer._replace(definitions=scrub(it.offer.definitions)) for it in live}
        finally:
            await asyncio.gather(*(connection.close() for connection in live))


def _connection_to(server: Server) -> ServerConnection:
    if isinstance(settings := server.settings, MCPSettings):
        from ..tools.mcp.connection import MCPConnection

        return MCPConnection(server, settings)
    from ..tools.a2a.connection import A2AConnection

    assert isinstance(settings, A2ASettings)
    return A2AConnection(server, settings)
