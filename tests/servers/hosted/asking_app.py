"""An MCP server on the official SDK whose tools ask questions and report progress. `legacy` is as for `mcp_app`."""

from typing import Annotated

from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from pydantic import BaseModel, Field


class Seats(BaseModel):
    seats: int = Field(ge=1, description="How many")
    window: bool = False


class Meal(BaseModel):
    meal: str


def ask_seats(who: str) -> Elicit[Seats]:
    return Elicit(f"Seats for {who}?", Seats)


def ask_meal(seats: Annotated[Seats, Resolve(ask_seats)]) -> Elicit[Meal]:
    return Elicit(f"Which meal for {seats.seats}?", Meal)


def build(origin, options):
    server = MCPServer("flights", version="1")

    @server.tool()
    def book(who: str, seats: Annotated[Seats, Resolve(ask_seats)]) -> str:
        return f"{who}: {seats.seats} {seats.window}"

    @server.tool()
    def dine(who: str, meal: Annotated[Meal, Resolve(ask_meal)]) -> str:
        return f"{who}: {meal.meal}"

    @server.tool()
    async def search(who: str, context: Context) -> str:
        await context.report_progress(1, 2, f"Searching for {who}")
        await context.report_progress(2, 2)
        return "found"

    return server.streamable_http_app(), {"url": f"{origin}/mcp"}
