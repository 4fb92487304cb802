"""`Journal.delete`: which runs go, and that the database's files keep nothing of them."""

import asyncio
import random
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from checkrein import Agent, Journal, JournalError, Media, Mock, RunBusy, SetupError, tool
from checkrein.journal.queue import Assignment
from tests.support.journals import sql

ERASED, KEPT = "zq7erasedx", "wk8keptvyj"


@pytest.fixture
def files(journal):
    """Gives the bytes of the journal's files. On PostgreSQL, those are all the files of its database."""

    def read():
        if isinstance(journal, Path):
            paths = journal.parent.iterdir()
        else:
            sql(journal, "CHECKPOINT")
            ((folder, database),) = sql(
                journal,
                "SELECT current_setting('data_directory'), oid FROM pg_database WHERE datname = current_catalog",
            )
            paths = Path(folder, "base", str(database)).iterdir()
        # Closing a SQLite file here would drop this process's locks on it.
        return subprocess.run(["cat", *paths], capture_output=True, check=False).stdout

    return read


async def ids(saved):
    return sorted(run["id"] for run in await saved.runs())


async def serve(journal, who):
    """Leaves the customer's name in every place that a journal has."""
    noise = random.Random(who)  # PostgreSQL would compress a regular text, and so hide it from the search.

    async def look_up(name: str) -> list:
        await Agent("mock", journal=journal).run(f"Research {name}.", context={"task": "research"})
        large = "".join(f"{noise.randbytes(40).hex()} {name}" for _ in range(noise.randrange(10, 200)))
        return [large, Media(noise.randbytes(5000) + name.encode(), "image/png")]

    script = [Mock.call("look_up", name=who), f"Hello, {who}."] * 3
    agent, context = Agent(Mock(script), tools=[look_up], journal=journal), {"customer": who}
    chat = await agent.open_chat(f"chat-{who}", context=context)
    for n in range(2):
        await chat.send(f"I am {who}.", run_id=f"{who}-{n}")
        await agent.run(f"I am {who}.", context=context)
    await chat.clear()
    await agent.replace(tools=[tool(look_up, ask=True)]).run(f"Wait for {who}.", context=context)
    queue = agent.journal.queue
    await queue.submit(f"q-{who}", queue.new_run(f"Later, {who}.", f"q-{who}", context, {}), Assignment("a", "tasks"))


async def test_erasing_a_customer_leaves_no_byte_while_others_are_served(journal, files):
    saved, finish = Journal(journal), asyncio.Event()

    async def work() -> str:
        await finish.wait()
        return "Done."

    async with saved.connected():
        await asyncio.gather(serve(journal, ERASED), serve(journal, KEPT))
        sql(journal, "ANALYZE")
        assert ERASED.encode() in files()
        live = Agent(Mock([Mock.call("work"), "Done."]), tools=[work], journal=journal)
        running = [asyncio.create_task(live.run("Go.", context={"customer": n})) for n in range(3)]
        deleted = await saved.delete(context={"customer": ERASED})
        left = files()
        finish.set()
        assert (deleted, ERASED.encode() in left, KEPT.encode() in left) == (10, False, True)
        assert [(await run).output for run in running] == ["Done."] * 3
        runs = await saved.runs()
        assert len(runs) == 13
        assert all([await saved.events(run["id"]) for run in runs if run["status"] != "queued"])


async def test_the_last_customer_leaves_no_byte_once_the_journal_is_compacted(journal, files):
    async with (saved := Journal(journal)).connected():
        await serve(journal, ERASED)
        sql(journal, "ANALYZE")
        await saved.delete(context={"customer": ERASED}, compact=False)
        assert (await saved.runs(), ERASED.encode() in files()) == ([], True)
        await saved.compact()
        assert ERASED.encode() not in files()


async def test_a_reader_that_keeps_the_old_rows_is_reported_and_compacting_finishes_later(journal, files, monkeypatch):
    await (agent := Agent("mock", journal=journal)).run(ERASED, run_id="r")
    is_file = isinstance(journal, Path)
    with closing(sqlite3.connect(journal) if is_file else psycopg.connect(journal, autocommit=True)) as reader:
        reader.execute("BEGIN" if is_file else "BEGIN ISOLATION LEVEL REPEATABLE READ")
        reader.execute("SELECT * FROM runs" if is_file else "SELECT 1").fetchall()
        with monkeypatch.context() as patch, pytest.raises(JournalError, match=r"may still be in the files.*compact"):  # noqa: PT012
            patch.setattr("checkrein.journal.database.PATIENCE", 0.1)
            await agent.journal.delete(run_id="r")
    assert await agent.journal.runs() == []
    await agent.journal.compact()
    assert ERASED.encode() not in files()


@pytest.mark.parametrize(
    "what",
    [{}, {"context": {}}, {"chat": ""}, {"run_id": ""}, {"run_id": 7}, {"context": 7}, {"context": {}, "run_id": "r"}],
)
async def test_an_empty_or_unclear_filter_deletes_nothing(what, sqlite_file):
    await (agent := Agent("mock", journal=sqlite_file)).run("Go.", run_id="r")
    with pytest.raises(SetupError, match="context"):
        await agent.journal.delete(**what)
    assert await ids(agent.journal) == ["r"]


async def test_a_run_in_progress_stops_the_deletion_and_one_whose_lease_ran_out_writes_nothing_back(journal):
    saved, seen = Journal(journal), []

    async def erase_me() -> str:
        with pytest.raises(RunBusy, match="Nothing was deleted, because the run 'live'"):
            await saved.delete(context={"customer": 7})
        seen.append(await ids(saved))
        sql(journal, "UPDATE runs SET held_until = 0")
        seen.append(await saved.delete(context={"customer": 7}, compact=False))
        return ERASED

    await Agent("mock", journal=journal).run("Go.", run_id="done", context={"customer": 7})
    agent = Agent(Mock([Mock.call("erase_me"), "Done."]), tools=[erase_me], journal=journal)
    with pytest.raises(RunBusy, match="was deleted"):
        await agent.run("Go.", run_id="live", context={"customer": 7})
    assert (seen, sql(journal, "SELECT id FROM runs UNION SELECT run FROM events")) == ([["done", "live"], 2], [])


async def test_a_chat_that_loses_a_send_goes_on_from_the_one_before(journal):
    agent = Agent("mock", journal=journal)
    chat = await agent.open_chat("c")
    for text in ("one", "two", "three"):
        await chat.send(text, run_id=text)
    assert [await agent.journal.delete(run_id="two", compact=False) for _ in range(2)] == [2, 0]
    result = await chat.send("four")
    assert [it["content"] for it in result.messages if it["role"] == "user"] == ["one", "four"]


async def test_deleting_a_chat_takes_its_cleared_sends_and_no_other_chats(journal):
    agent, names = Agent("mock", journal=journal), ["x" * 160, "x" * 161]
    for name in names:
        chat = await agent.open_chat(name)
        await chat.send("Go.", run_id=f"cleared-{len(name)}")
        await chat.clear()
        await chat.send("Go.", run_id=f"new-{len(name)}")
    assert await agent.journal.delete(chat=names[0], compact=False) == 2
    assert (await ids(agent.journal), (await agent.open_chat(names[0])).history) == (["cleared-161", "new-161"], [])


@pytest.mark.parametrize(
    ("what", "left"),
    [
        ({"context": {"customer": 7}}, ["8", "unrelated"]),
        ({"context": {"customer": 9}}, ["7", "8", "unrelated"]),
        ({"run_id": "8"}, ["7", "unrelated"]),
        ({"run_id": "batch"}, ["unrelated"]),
        ({"run_id": "unrelated"}, ["7", "8", "batch"]),
    ],
)
async def test_a_run_that_holds_a_copy_goes_too_but_not_other_customers_runs(what, left, journal):
    saving = Agent("mock", journal=journal)

    async def each() -> None:
        for n in (7, 8):
            await saving.run("Go.", run_id=str(n), context={"customer": n})
        await Agent("mock").run("Go.", run_id="unrelated", context={"customer": 9})

    await saving.run("It only shares an id.", run_id="unrelated")
    batch = Agent(Mock([Mock.call("each"), "Done."]), tools=[each], journal=journal)
    await batch.run("Go.", run_id="batch", context={"customer": 7} if left[0] == "8" else None)
    assert await saving.journal.delete(**what, dry_run=True) == 4 - len(left)
    await saving.journal.delete(**what, compact=False)
    assert await ids(saving.journal) == left


async def test_a_large_value_stays_for_the_other_customer_who_has_it_and_damage_stops_nothing(journal):
    agent = Agent(Mock(["large " * 2000]), journal=journal)
    for n in (7, 8):
        result = await agent.run("Go.", run_id=str(n), context={"customer": n})
    sql(journal, "UPDATE events SET body = 'spoilt' WHERE run = '7'")
    assert await agent.journal.delete(context={"customer": 7}, compact=False) == 1
    assert await agent.resume("8") == result
