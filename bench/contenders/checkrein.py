"""Checkrein."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from checkrein import Agent, TextDelta

from ..script import KEY, MODEL, SYSTEM
from ..tools import TOOLS
from . import OnDelta, Start

SAVED = "SELECT run, CAST(body AS BLOB) FROM events"


@asynccontextmanager
async def connect(url: str, requests: int, journal: str | None = None) -> AsyncIterator[Start]:
    settings = {"system": SYSTEM, "tools": TOOLS, "max_turns": max(requests, 10), "journal": journal}
    agent = Agent(f"groq/{MODEL}", base_url=url, api_key=KEY, **settings)

    async def ask(prompt: str, on_delta: OnDelta) -> str:
        async for event in agent.stream(prompt):
            if isinstance(event, TextDelta):
                on_delta(event.text)
        assert event.result.cost_usd, "the run was not priced"
        return event.result.output

    async with agent:
        yield lambda: ask
