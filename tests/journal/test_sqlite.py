"""What is particular to a journal in a file."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from checkrein import MCP, Agent, JournalError, Mock, ModelResponded, ToolStarted
from tests.journal import victim
from tests.support.journals import sql
from tests.support.wire import KEY, agent_on, says


@pytest.fixture
def journal(sqlite_file):
    return sqlite_file


async def test_the_file_is_private_and_leaves_nothing_beside_it(journal):
    await Agent("mock", journal=journal).run("Go.")
    assert (journal.stat().st_mode & 0o777, list(journal.parent.iterdir())) == (0o600, [journal])


async def test_a_locked_file_stops_the_run_before_its_next_effect(add, journal, monkeypatch):
    monkeypatch.setattr("checkrein.journal.database.PATIENCE", 0.05)
    agent = Agent(Mock([Mock.call("add", a=1, b=2), "3"]), tools=[add], journal=journal, lease_seconds=0.3)
    with closing(sqlite3.connect(journal, isolation_level=None)) as other, pytest.raises(JournalError, match="locked"):  # noqa: PT012
        async for event in agent.stream("Go.", run_id="r"):
            assert not isinstance(event, ToolStarted)
            if isinstance(event, ModelResponded):
                other.execute("BEGIN IMMEDIATE")
    assert add.calls == []
    await asyncio.sleep(0.4)
    assert ((await agent.resume("r")).output, add.calls) == ("3", [(1, 2)])


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        ("PRAGMA user_version = 3", "format version 3"),
        ("PRAGMA application_id = 1", "another program"),
        (None, "not a database"),
    ],
)
async def test_a_file_that_is_not_this_format_is_refused_untouched(spoil, words, journal):
    await Agent("mock", journal=journal).run("Go.")
    sql(journal, spoil) if spoil else journal.write_text("Some notes. " * 100)
    before = journal.read_bytes()
    with pytest.raises(JournalError, match=words):
        await Agent("mock", journal=journal).run("Go.")
    assert journal.read_bytes() == before


async def test_no_secret_is_stored_and_file_tools_cannot_read_the_journal(server, scripted, journal):
    calls = [("a", "environment", {}), ("b", "read", {"file_path": "runs.db-wal"}), ("c", "glob", {"pattern": "*.db*"})]
    server.play(says("ollama", calls=calls), says("ollama", f"It is {KEY}."))
    tools = ["read", "glob", MCP(scripted().command, allow="*", env={"TOKEN": "planted-token"})]
    result = await agent_on(server, tools=tools, journal=journal, root=journal.parent).run(f"Use {KEY}.")
    assert not any(secret.encode() in journal.read_bytes() for secret in (KEY, "planted-token"))
    assert [part["text"] for part in result.messages[2]["content"][1:]] == [
        "runs.db-wal may hold secrets, and cannot be used.",
        "Nothing matches.",
    ]


def test_a_full_disk_stops_the_run_before_an_effect_that_it_could_not_record(journal, tmp_path):
    victim.start(victim.fill_the_disk, journal, report := tmp_path / "report").join()
    made, _, error = report.read_text().partition(" ")
    with closing(sqlite3.connect(journal)) as db:
        ((intents,),) = db.execute("SELECT count(*) FROM events WHERE body LIKE '%ToolStarted%'")
    assert 0 < int(made) == intents < 99
    assert "Free some space" in error
