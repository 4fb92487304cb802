"""An agent's connections: one set for each event loop, open while any run or `with` block holds them."""

import asyncio
import importlib
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from ..providers.model import Connection, Model
from ..redaction import Secrets
from ..tasks import Owned, together
from ..threads import load_off_loop
from ..tools.base import Tool
from ..tools.mcp.settings import MCPSettings
from ..tools.toolbox import name_tools


@dataclass(frozen=True)
class Connections:
    model: Connection
    tools: dict[str, Tool]


@dataclass
class _Shared:
    connections: Owned[Connections]
    holders: int = 0


class Pool:
    def __init__(
        self,
        model: Model,
        local: Sequence[Tool],
        servers: Sequence[MCPSettings],
        reserved: Sequence[str],
        secrets: Secrets,
    ) -> None:
        self._model = model
        self._local = local
        self._servers = servers
        self._reserved = reserved
        self._secrets = secrets
        self._by_loop: dict[asyncio.AbstractEventLoop, _Shared] = {}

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
        async with self._model.connect(self._secrets) as model, self.open_tools() as tools:
            yield Connections(model, tools)

    @asynccontextmanager
    async def open_tools(self) -> AsyncIterator[dict[str, Tool]]:
        """Start every server at once, and name all the tools."""
        local, servers = self._local, self._servers
        if not servers:
            yield name_tools(local)
            return
        await load_off_loop(lambda: importlib.import_module("..tools.mcp.connection", __package__))
        from ..tools.mcp.connection import MCPConnection

        live = [
            MCPConnection(server, name, self._secrets) for server, name in zip(servers, _names(servers), strict=True)
        ]
        try:
            listed = await together([connection.tools() for connection in live])
            yield name_tools([*local, *(tool for tools in listed for tool in tools)], self._reserved)
        finally:
            await asyncio.gather(*(connection.close() for connection in live))


def _names(servers: Sequence[MCPSettings]) -> list[str]:
    """Each server's label, numbered from its second use on."""
    uses: Counter[str] = Counter()
    names = []
    for server in servers:
        uses[server.label] += 1
        names.append(server.label + (str(uses[server.label]) if uses[server.label] > 1 else ""))
    return names
