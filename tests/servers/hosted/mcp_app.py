"""An MCP server on the official SDK, at /mcp, with the tools `echo(text)` and `erase()`.

Options: `legacy` refuses `server/discover`, so that clients open a session; `json_response` answers without SSE;
`description` is that of `echo`, and can change while it runs.
"""

from mcp.server.mcpserver import MCPServer
from mcp.server.transport_security import TransportSecuritySettings


def build(origin, options):
    class Server(MCPServer):
        async def list_tools(self):
            first, *others = await super().list_tools()
            return [first.model_copy(update={"description": options.get("description", first.description)}), *others]

    server = Server("echo", version="1")

    @server.tool()
    def echo(text: str) -> str:
        """Repeat the text."""
        return f"echo: {text}"

    @server.tool()
    def erase() -> str:
        """Erase everything."""
        return "erased"

    hosts = TransportSecuritySettings(allowed_hosts=[origin.partition("://")[2]])
    app = server.streamable_http_app(json_response=options.get("json_response", False), transport_security=hosts)
    return app, {"url": f"{origin}/mcp"}
