"""Saved runs as states: loading one, summing one up, and recording a person's decision on one."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from ..errors import SetupError
from ..events import ApprovalDecided, CallResolved, QuestionAnswered, Recorded, Resolution, RunStarted, SubAgentEvent
from ..redaction import Secrets
from ..run.state import State, fold
from ..run.waits import Wait
from ..threads import in_thread
from . import codec, store
from .address import Address
from .database import Database, open_database
from .engine import Sql
from .log import hold_run

DEFAULT_LEASE = 30.0


async def load(database: Database, run_id: str) -> State:
    """A saved run's state. A long chat holds up neither the event loop nor other runs' commits."""
    loop = asyncio.get_running_loop()

    async def read(last: str) -> store.Page:
        return await database.read(partial(store.page_ending_at, run_id=last))

    first = await read(run_id)
    return await in_thread(
        lambda: _folded(run_id, first, lambda last: asyncio.run_coroutine_threadsafe(read(last), loop).result())
    )


def load_state(db: Sql, run_id: str) -> State:
    """As `load`, inside a transaction that is already open."""
    return _folded(run_id, store.page_ending_at(db, run_id), partial(store.page_ending_at, db))


def _folded(run_id: str, page: store.Page, page_ending_at: Callable[[str], store.Page]) -> State:
    """A chat's send stores only what is new, so the sends before it are folded first."""
    chain = [page.events(run_id)]
    while chain[-1] and isinstance(started := chain[-1][0], RunStarted) and (before := started.after):
        page = page if before.run_id in page.runs else page_ending_at(before.run_id)
        chain.append(page.events(before.run_id)[: before.events])
    state = None
    for events in reversed(chain):
        state = fold(events, state)
    assert state
    return state


async def read_state(journal: Address, run_id: str) -> State:
    async with open_database(journal, create=False) as database:
        state = await load(database, run_id)
    if not state.events:
        raise SetupError(f"The run {run_id!r} has no events yet.")
    return state


def summarise(state: State) -> dict[str, Any]:
    """The columns that `runs` lists without reading any event."""
    started, ended = state.started, state.ended
    return {
        "status": ended.status if ended else "running",
        "is_final": bool(ended and not ended.resumable),
        "model": started.model,
        "prompt": codec.excerpt(started),
        "turns": state.turns,
        "tokens": state.spending.usage.total_tokens,
        "cost_usd": state.spending.cost_usd,
    }


async def approve(journal: Address, run_id: str, call: str | None, answer: str | None, secrets: Secrets) -> Wait:
    def decide(wait: Wait, call_id: str) -> Recorded:
        if (wait.kind == "question") != (answer is not None):
            raise SetupError(
                f"{wait.call} is {'a question: give an' if answer is None else 'no question: give no'} answer."
            )
        return ApprovalDecided(call_id, True) if answer is None else QuestionAnswered(call_id, answer)

    return await _record(journal, run_id, call, ("approval", "answer", "question"), decide, secrets)


async def deny(journal: Address, run_id: str, call: str | None, reason: str, secrets: Secrets) -> Wait:
    kinds = ("approval", "answer", "question")
    return await _record(
        journal, run_id, call, kinds, lambda _, call_id: ApprovalDecided(call_id, False, reason), secrets
    )


async def resolve(
    journal: Address, run_id: str, call: str | None, outcome: Resolution, result: str | None, secrets: Secrets
) -> Wait:
    if outcome not in ("happened", "retry", "abort") or (result is not None and outcome != "happened"):
        raise SetupError("The outcome is 'happened', which may come with a result, or 'retry' or 'abort'.")
    return await _record(
        journal, run_id, call, ("unknown",), lambda _, call_id: CallResolved(call_id, outcome, result), secrets
    )


async def _record(
    journal: Address, run_id: str, call: str | None, kinds: tuple[str, ...], decide: Any, secrets: Secrets
) -> Wait:
    """Add a decision to the run. It names one call, whose arguments are already on the record and cannot change."""
    async with open_database(journal, create=False) as database, hold_run(database, run_id, DEFAULT_LEASE) as log:
        state = await load(database, run_id)
        wait = _chosen(state.waits(decided=True) if log else [], run_id, call, kinds)
        assert log
        *above, call_id = wait.call.split("/")
        event: Recorded = secrets.scrub(decide(wait, call_id))
        for depth in range(len(above), 0, -1):
            event = SubAgentEvent("/".join([run_id, *above[:depth]]), event)
        log.add(event)
    return wait


def _chosen(waits: list[Wait], run_id: str, call: str | None, kinds: tuple[str, ...]) -> Wait:
    fitting = [wait for wait in waits if wait.kind in kinds and call in (None, wait.call)]
    fitting = [wait for wait in fitting if not wait.decided] or fitting  # A decision can be changed until it is used.
    if len(fitting) == 1:
        return fitting[0]
    if not waits:
        raise SetupError(f"The run {run_id!r} is not waiting for anyone.")
    listing = "; ".join(f"{wait.call} ({wait.name or 'the answer'}) needs {wait.needs}" for wait in waits)
    raise SetupError(f"{'Name the call' if fitting else 'That is not what the run waits for'}: {listing}.")
