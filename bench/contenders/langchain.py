"""LangChain. It traces only when a LangSmith variable says so, and the clients inherit none."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

from ..script import KEY, MODEL, SYSTEM
from ..tools import TOOLS
from . import Ask, OnDelta, Start


def build_ask(url: str, saver: Any = None, run_options: Callable[[], dict[str, Any]] = dict) -> Ask:
    model = ChatOpenAI(model=MODEL, base_url=url, api_key=KEY)
    agent = create_agent(model, TOOLS, system_prompt=SYSTEM, checkpointer=saver)

    async def ask(prompt: str, on_delta: OnDelta) -> str:
        request = {"messages": [{"role": "user", "content": prompt}]}
        async for mode, data in agent.astream(request, stream_mode=["messages", "values"], **run_options()):
            if mode == "values":
                state = data
            elif data[1]["langgraph_node"] == "model":
                on_delta(data[0].content)
        return state["messages"][-1].content

    return ask


@asynccontextmanager
async def connect(url: str, requests: int) -> AsyncIterator[Start]:
    ask = build_ask(url)
    yield lambda: ask
