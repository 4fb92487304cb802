"""LangChain's agent with LangGraph's SQLite saver, as durable as Checkrein's journal."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from uuid import uuid4

from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from . import Start
from .langchain import build_ask

SAVED = "SELECT thread_id, checkpoint FROM checkpoints"


def _new_thread() -> dict[str, Any]:
    # By default the next step starts while the last is still being saved.
    return {"config": {"configurable": {"thread_id": str(uuid4())}}, "durability": "sync"}


@asynccontextmanager
async def connect(url: str, requests: int, journal: str) -> AsyncIterator[Start]:
    async with AsyncSqliteSaver.from_conn_string(journal) as saver:
        await saver.setup()
        # The saver sets WAL, but leaves this to SQLite's build, where it is usually FULL already.
        await saver.conn.execute("PRAGMA synchronous = FULL")
        ask = build_ask(url, saver, _new_thread)
        yield lambda: ask
