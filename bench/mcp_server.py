"""The tools, on the official MCP SDK: `python -m bench.mcp_server COUNT [http]`. Over HTTP it prints its port."""

import socket
import sys

import uvicorn
from mcp.server.mcpserver import MCPServer

from .script import Script
from .tools import TOOLS

server = MCPServer("shop", version="1", log_level="ERROR")
for function in TOOLS:
    server.add_tool(function, structured_output=False)
callable_tools = server.list_tools


async def list_tools():
    """Only the first twenty are ever called. The others are copies, since the SDK is slow to build thousands."""
    tools, names = await callable_tools(), Script(tools=int(sys.argv[1])).tool_names
    return [tools[number % len(tools)].model_copy(update={"name": name}) for number, name in enumerate(names)]


server.list_tools = list_tools
if sys.argv[2:]:
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error")).run([listener])
else:
    server.run()
