"""Checkrein, on any provider and through any of its Python interfaces."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from checkrein import Agent, Result, TextDelta

from ..script import KEY, SYSTEM
from ..tools import TOOLS
from . import Ask, OnDelta, Start

SAVED = "SELECT run, CAST(body AS BLOB) FROM events"


@asynccontextmanager
async def connect(
    url: str, requests: int, model: str, interface: str, journal: str | None = None
) -> AsyncIterator[Start]:
    agent = Agent(
        model, base_url=url, api_key=KEY, system=SYSTEM, tools=TOOLS, max_turns=max(requests, 10), journal=journal
    )

    def answer(result: Result[str]) -> str:
        assert (result.cost_usd is None) == model.startswith("openai-compatible/"), f"cost_usd is {result.cost_usd}"
        return result.output

    async def stream(prompt: str, on_delta: OnDelta) -> str:
        async for event in agent.stream(prompt):
            if isinstance(event, TextDelta):
                on_delta(event.text)
        return answer(event.result)

    async def run(prompt: str, _: OnDelta) -> str:
        return answer(await agent.run(prompt))

    async def run_sync(prompt: str, _: OnDelta) -> str:
        return answer(agent.run_sync(prompt))

    def start_chat() -> Ask:
        chat = agent.chat()

        async def send(prompt: str, _: OnDelta) -> str:
            return answer(await chat.send(prompt))

        return send

    if interface == "run_sync":
        with agent:
            yield lambda: run_sync
    else:
        async with agent:
            yield {"stream": lambda: stream, "run": lambda: run, "chat": start_chat}[interface]
