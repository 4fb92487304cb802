"""Pydantic AI. It is not instrumented unless asked."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import pydantic_ai
from pydantic_ai import Agent, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from ..script import KEY, MODEL, SYSTEM
from ..tools import TOOLS
from . import OnDelta, Start


@asynccontextmanager
async def connect(url: str, requests: int) -> AsyncIterator[Start]:
    pydantic_ai.BANNER_ENABLED = False  # The banner comes with a check for new versions.
    model = OpenAIChatModel(MODEL, provider=OpenAIProvider(base_url=url, api_key=KEY))
    agent = Agent(model, instructions=SYSTEM, tools=TOOLS)
    limits = UsageLimits(request_limit=max(requests, 50))

    async def ask(prompt: str, on_delta: OnDelta) -> str:
        async with agent.run_stream(prompt, usage_limits=limits) as result:
            async for text in result.stream_text(delta=True, debounce_by=None):
                on_delta(text)
            return await result.get_output()

    async with agent:
        yield lambda: ask
