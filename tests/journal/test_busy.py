"""Pruning, and other programs that keep the journal busy, beside live runs."""

import asyncio
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import psycopg
import pytest

from checkrein import Agent, JournalError, Mock, RunBusy, SetupError
from checkrein.journal import pruning
from checkrein.journal import reads as store
from checkrein.journal.database import open_database
from tests.support.journals import sql


@contextmanager
def locked(journal):
    if isinstance(journal, Path):
        with closing(sqlite3.connect(journal, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            yield
    else:
        with psycopg.connect(journal) as other:
            other.execute("LOCK checkrein.runs IN EXCLUSIVE MODE")
            yield


class Paying:
    """A run whose tool has taken effect, and returns when it is let."""

    def __init__(self, journal):
        self.payments, self._reached, self.go_on = 0, asyncio.Event(), asyncio.Event()
        self.agent = Agent(Mock([Mock.call("pay"), "Paid."]), tools=[self.pay], journal=journal, lease_seconds=0.4)

    async def pay(self) -> str:
        self.payments += 1
        self._reached.set()
        await self.go_on.wait()
        return "Receipt."

    async def start(self):
        run = asyncio.create_task(self.agent.run("Go.", run_id="r"))
        await self._reached.wait()
        return run


async def test_a_result_outwaits_a_lock_at_which_a_new_run_gives_up(journal, monkeypatch):
    monkeypatch.setattr("checkrein.journal.database.PATIENCE", 0.5)
    run = await (paying := Paying(journal)).start()
    with locked(journal):
        paying.go_on.set()
        with pytest.raises(JournalError, match="lock"):
            await paying.agent.run("Another.")
    assert ((await run).output, (await paying.agent.resume("r")).output, paying.payments) == ("Paid.", "Paid.", 1)


async def test_a_lease_that_could_not_be_renewed_under_a_lock_is_not_lost_to_whoever_writes_first(journal):
    run = await (paying := Paying(journal)).start()
    with locked(journal):
        await asyncio.sleep(0.6)
        rival = asyncio.create_task(paying.agent.resume("r"))
        await asyncio.sleep(0.1)
    with pytest.raises(RunBusy, match="in use"):
        await rival
    paying.go_on.set()
    assert ((await run).output, paying.payments) == ("Paid.", 1)


async def test_a_run_that_waits_for_a_lock_can_be_given_up(journal):
    run = await (paying := Paying(journal)).start()
    with locked(journal):
        paying.go_on.set()
        while not run.done():
            await asyncio.sleep(0.5)
            run.cancel()
    assert run.cancelled()
    while not sql(journal, "SELECT 1 FROM events WHERE body LIKE '%Receipt.%'"):
        await asyncio.sleep(0.05)


@pytest.fixture
async def agent(journal, monkeypatch):
    """Its journal has old runs and an old chat, and each transaction of a prune does the least that it can."""
    for name, value in {"_MARKED_AT_ONCE": 4, "_ERASED_AT_ONCE": 2, "_TURN": 0}.items():
        monkeypatch.setattr(pruning, name, value)
    async with Agent(Mock(["large " * 2000] * 9), journal=journal) as agent:
        chat = await asyncio.to_thread(agent.chat, id="c")
        for n in range(8):
            await chat.send("Go.", run_id=f"{n}-send")
            await agent.run("Go.", run_id=f"{n}-run")
        sql(journal, "UPDATE runs SET updated = 1")
        yield agent


async def prune(agent):
    async with open_database(agent.journal.address) as database:
        return await pruning.prune(database, 3600, unfinished=False)


async def test_a_live_run_ends_while_a_prune_is_under_way(agent, journal, monkeypatch):
    monkeypatch.setattr(pruning, "_PAUSE", 0.2)
    pruner = asyncio.create_task(prune(agent))
    while sql(journal, "SELECT count(*) FROM runs") == [(16,)]:
        await asyncio.sleep(0.01)
    live = await agent.run("Go.", run_id="live")
    assert (pruner.done(), await pruner, await agent.resume("live")) == (False, 16, live)
    assert sql(journal, "SELECT DISTINCT run FROM events UNION SELECT run FROM blob_uses") == [("live",)]


async def test_a_chat_with_one_recent_send_stays_whole(agent, journal):
    sql(journal, "UPDATE runs SET updated = 1e10 WHERE id = '7-send'")
    assert (await prune(agent), len((await agent.resume("7-send")).messages)) == (8, 16)


async def test_an_interrupted_prune_leaves_no_part_of_a_chat_and_the_next_one_finishes(agent, journal):
    pruner = asyncio.create_task(prune(agent))
    while sql(journal, "SELECT count(*) FROM runs") == [(16,)]:
        await asyncio.sleep(0.01)
    pruner.cancel()
    await asyncio.wait([pruner])
    async with open_database(agent.journal.address) as database:
        listed = await database.read(lambda db: store.recent(db, 99, None))
    (left,), *_ = sql(journal, "SELECT id FROM runs WHERE id LIKE '%send'")
    assert ([run for run in listed if "send" in run["id"]], agent.chat(id="c").history) == ([], [])
    with pytest.raises(SetupError, match="no run"):
        await agent.resume(left)
    await agent.run("The id is free again.", run_id=left)
    await prune(agent)
    assert sql(journal, "SELECT id FROM runs UNION SELECT run FROM events") == [(left,)]
