"""The OpenAI Agents SDK."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI

from ..script import KEY, MODEL, SYSTEM
from ..tools import TOOLS
from . import OnDelta, Start


@asynccontextmanager
async def connect(url: str, requests: int) -> AsyncIterator[Start]:
    set_tracing_disabled(True)
    model = OpenAIChatCompletionsModel(MODEL, AsyncOpenAI(base_url=url, api_key=KEY))
    agent = Agent(name="bench", model=model, instructions=SYSTEM, tools=[function_tool(tool) for tool in TOOLS])

    async def ask(prompt: str, on_delta: OnDelta) -> str:
        result = Runner.run_streamed(agent, prompt, max_turns=max(requests, 10))
        async for event in result.stream_events():
            if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                on_delta(event.data.delta)
        return result.final_output

    yield lambda: ask
