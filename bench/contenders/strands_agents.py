"""Strands Agents. It exports no telemetry until an exporter is set up."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from openai import AsyncOpenAI, DefaultAioHttpClient
from strands import Agent, tool
from strands.models.openai import OpenAIModel

from ..script import KEY, MODEL, SYSTEM
from ..tools import TOOLS
from . import Ask, OnDelta, Start


@asynccontextmanager
async def connect(url: str, requests: int, transport: str = "") -> AsyncIterator[Start]:
    http_client = DefaultAioHttpClient() if transport == "aiohttp" else None
    # Given `client_args` instead, it would build a client and connect anew for every request.
    model = OpenAIModel(client=AsyncOpenAI(base_url=url, api_key=KEY, http_client=http_client), model_id=MODEL)
    tools = [tool(function) for function in TOOLS]

    def start() -> Ask:
        # Its agent holds the history, so each conversation needs one. The default handler prints every delta.
        agent = Agent(model=model, system_prompt=SYSTEM, tools=tools, callback_handler=None)

        async def ask(prompt: str, on_delta: OnDelta) -> str:
            async for event in agent.stream_async(prompt):
                if "data" in event:
                    on_delta(event["data"])
            return event["result"].message["content"][0]["text"]

        return ask

    yield start
