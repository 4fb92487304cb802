"""Agno."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from agno.agent import Agent
from agno.models.openai import OpenAIChat
from agno.run.agent import RunContentEvent, RunOutput
from openai import AsyncOpenAI, DefaultAioHttpClient

from ..script import KEY, MODEL, SYSTEM
from ..tools import TOOLS
from . import OnDelta, Start


@asynccontextmanager
async def connect(url: str, requests: int, transport: str = "") -> AsyncIterator[Start]:
    model = OpenAIChat(id=MODEL, base_url=url, api_key=KEY)
    if transport == "aiohttp":
        model.async_client = AsyncOpenAI(base_url=url, api_key=KEY, http_client=DefaultAioHttpClient())
    agent = Agent(model=model, system_message=SYSTEM, tools=TOOLS, telemetry=False)

    async def ask(prompt: str, on_delta: OnDelta) -> str:
        async for event in agent.arun(prompt, stream=True, yield_run_output=True):
            if isinstance(event, RunContentEvent) and event.content:
                on_delta(event.content)
            elif isinstance(event, RunOutput):
                answer = event.content
        return answer

    yield lambda: ask
