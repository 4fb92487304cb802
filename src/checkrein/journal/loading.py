"""Folds a saved run, and the sends of its chat before it, back into a state."""

import asyncio
from collections.abc import Callable
from functools import partial

from .._base.concurrency import in_thread
from ..state.state import State, fold
from ..types.events import RunStarted
from . import reads
from .database import Database
from .engine import Sql


async def load(database: Database, run_id: str) -> State:
    """A saved run's state. A long chat holds up neither the event loop nor other runs' commits."""
    loop = asyncio.get_running_loop()

    async def read(last: str) -> reads.Page:
        return await database.read(partial(reads.page_ending_at, run_id=last))

    first = await read(run_id)
    return await in_thread(
        lambda: _folded(run_id, first, lambda last: asyncio.run_coroutine_threadsafe(read(last), loop).result())
    )


def load_state(db: Sql, run_id: str) -> State:
    """As `load`, inside a transaction that is already open."""
    return _folded(run_id, reads.page_ending_at(db, run_id), partial(reads.page_ending_at, db))


def _folded(run_id: str, page: reads.Page, page_ending_at: Callable[[str], reads.Page]) -> State:
    """A chat's send stores only what is new, so the sends before it are folded first, from the last checkpoint."""
    chain = [page.events(run_id)]
    while chain[-1] and isinstance(started := chain[-1][0], RunStarted) and (before := started.after):
        if started.checkpoint:
            break
        page = page if before.run_id in page.runs else page_ending_at(before.run_id)
        chain.append(page.events(before.run_id)[: before.events])
    state = None
    for events in reversed(chain):
        state = fold(events, state)
    assert state
    return state
