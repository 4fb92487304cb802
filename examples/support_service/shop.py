"""Stands in for your MCP server. A token says who the customer is, and a session holds a cart."""

from collections import defaultdict

from mcp.server.mcpserver import Context, MCPServer
from starlette.requests import Request
from starlette.responses import Response

server = MCPServer("shop", log_level="WARNING")
carts: defaultdict[str, list[str]] = defaultdict(list)


@server.tool()
async def add_to_cart(item: str, ctx: Context) -> str:
    """Put an item in the customer's cart, and show the cart."""
    customer = int(ctx.headers["authorization"].rpartition("-")[2])
    (cart := carts[ctx.headers["mcp-session-id"]]).append(item)
    return f"The cart of customer {customer} holds: {', '.join(cart)}."


sessions = server.streamable_http_app(json_response=True)


async def app(scope, receive, send):
    answer = sessions
    if scope["type"] == "http":
        headers = Request(scope).headers
        if not headers.get("authorization", "").startswith("Bearer shop-"):
            answer = Response(status_code=401)
        elif headers.get("mcp-protocol-version", "") >= "2026":  # That revision of MCP has no sessions.
            answer = Response(status_code=400)
    await answer(scope, receive, send)
