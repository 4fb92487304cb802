"""What each format version saved still opens, whole. The samples are never edited or saved again."""

import asyncio
import json
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from checkrein import Agent, Journal, Mock, ToolFinished
from checkrein.journal import engine
from checkrein.servers import lock
from checkrein.types import history
from tests.formats import agents
from tests.support.journals import sql

SAMPLES = sorted(Path(__file__).parent.glob("v[0-9]*"))


@pytest.fixture(params=SAMPLES, ids=lambda folder: folder.name)
def sample(request, tmp_path):
    agents.paid.clear()
    return shutil.copytree(request.param, tmp_path / "sample")


@pytest.fixture
def old_journal(sample, journal):
    if isinstance(journal, Path):
        with closing(sqlite3.connect(journal)) as db:
            db.executescript((sample / "sqlite.sql").read_text("utf-8"))
    else:
        with psycopg.connect(journal) as db:
            db.execute((sample / "postgres.sql").read_bytes())
    return journal


def holds(loaded, stored):
    """Fields may have been added since. A large value is stored apart, with a null in its place."""
    if isinstance(stored, dict):
        return all(key in loaded and holds(loaded[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(loaded) == len(stored) and all(map(holds, loaded, stored, strict=False))
    return stored is None or loaded == stored


def test_the_current_formats_have_a_sample():
    assert f"v{max(it.FORMAT_VERSION for it in (engine, lock, history))}" in [folder.name for folder in SAMPLES]


def version_of(journal):
    return sql(journal, "PRAGMA user_version" if isinstance(journal, Path) else "SELECT version FROM format")[0][0]


async def test_reading_leaves_the_format_and_writers_that_start_at_once_migrate_it(old_journal):
    before, events = version_of(old_journal), sql(old_journal, "SELECT * FROM events")
    await Journal(old_journal).state("finished")
    assert version_of(old_journal) == before
    program = "import sys, checkrein; it = checkrein.Agent('mock', journal=sys.argv[1]); print(flush=True); input(); "
    command, pipe = [sys.executable, "-c", program + "it.run_sync('Go.').output", old_journal], asyncio.subprocess.PIPE
    writers = [await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe) for _ in range(4)]
    await asyncio.gather(*(writer.stdout.readline() for writer in writers))
    await asyncio.gather(*(writer.communicate(b"\n") for writer in writers))
    assert ([writer.returncode for writer in writers], version_of(old_journal)) == ([0] * 4, engine.FORMAT_VERSION)
    assert set(events) < set(sql(old_journal, "SELECT * FROM events"))


async def test_every_stored_event_is_read_with_all_its_fields(old_journal):
    rows = sql(old_journal, "SELECT run, body FROM events ORDER BY number")
    for run_id in {run_id for run_id, _ in rows}:
        loaded = [event.to_dict() for event in (await Journal(old_journal).state(run_id)).events]
        assert holds(loaded, [json.loads(body)["event"] for run, body in rows if run == run_id]), run_id
    assert len(rows) > 100


async def test_a_finished_run_gives_its_result_and_a_paused_one_goes_on(old_journal, remotes):
    mcp, a2a = remotes.mcp(), remotes.a2a()
    busy = agents.busy(old_journal, mcp.url, a2a.url)
    finished = await busy.resume("finished")
    assert (finished.output, finished.media, agents.paid) == ("All done.", [agents.PHOTO], [])
    assert agents.REPORT in [event.text for event in finished.events if isinstance(event, ToolFinished)]
    await busy.approve("approval")
    assert (await busy.resume("approval")).output == "All done."
    assert (agents.paid, mcp.calls, a2a.calls) == ([(5, {"customer": 7})], 0, 0)


async def test_a_call_in_doubt_stays_so_and_a_decision_on_one_stands(old_journal):
    paying = agents.paying(old_journal)
    assert [wait.kind for wait in (await paying.resume("unknown")).waiting_for] == ["unknown"]
    assert ((await paying.resume("resolved")).output, agents.paid) == ({"total": 7}, [])


async def test_a_question_and_an_escalated_answer_still_wait(old_journal):
    asking = agents.asking(old_journal)
    await asking.approve("question", answer="Red.")
    await asking.approve("answer")
    assert [(await asking.resume(run_id)).output for run_id in ("question", "answer")] == ["Red.", "Light blue."]


async def test_a_run_that_met_a_limit_keeps_its_spend(old_journal):
    result = await agents.spending(old_journal, turns=2).resume("limit")
    assert (result.output, result.turns, result.cost_usd, agents.paid) == ("Done.", 2, pytest.approx(0.003), [])


async def test_a_queued_run_keeps_its_prompt_and_context(old_journal):
    assert (await agents.paying(old_journal).resume("queued")).output == {"total": 7}
    assert agents.paid == [(7, {"customer": 8})]


@pytest.mark.parametrize("is_migrated", [False, True])
async def test_old_runs_are_filtered_summed_and_deleted(is_migrated, old_journal):
    if is_migrated:
        await Agent("mock", journal=old_journal).run("Go.")
    saved, before = Journal(old_journal), version_of(old_journal)
    assert [run["id"] for run in await saved.runs(context={"customer": 7})] == ["finished", "approval"]
    assert [run["id"] for run in await saved.runs(context={"customer": 8})] == ["queued"]
    assert [wait.run_id for wait in await saved.waiting()] == ["approval", "unknown", "question", "answer"]
    assert await saved.spend() == pytest.approx(0.002)
    assert (await saved.delete(context={"customer": 7}, dry_run=True), version_of(old_journal)) == (2, before)
    assert [await saved.delete(context={"customer": n}, compact=False) for n in (7, 8)] == [2, 1]
    assert (await saved.runs(context={"customer": 7}), await saved.spend()) == ([], pytest.approx(0.002))
    assert (await agents.chatting(old_journal).chat(id="chat").send("Italy?")).output == "Rome."


async def test_a_saved_chat_goes_on(old_journal, sample):
    chat = agents.chatting(old_journal).chat(id="chat")
    assert chat.history == Agent("mock").chat(json.loads((sample / "history.json").read_text())).history
    assert (await chat.send("Italy?")).output == "Rome."


async def test_a_history_reaches_the_model_whole(sample):
    await Agent(mock := Mock(["Rome."] * 4)).chat(json.loads((sample / "history.json").read_text())).send("Italy?")
    messages = mock.requests[0].messages
    texts = ["Hello.", "Hello!", "France?", "", agents.REPORT, "Paris.", "Germany?", "Berlin.", "Italy?"]
    assert [message.text for message in messages] == texts
    assert (messages[3].thinking, messages[4].tool_results[0].media) == ("Hm.", (agents.PHOTO,))


async def test_an_exported_run_replays(sample):
    busy = agents.busy(None, "http://127.0.0.1:9/mcp", "http://127.0.0.1:9")
    assert ((await busy.replay(sample / "run.json")).output, agents.paid) == ("All done.", [])


async def test_a_lock_file_still_pins_its_servers(sample, remotes):
    mcp, a2a = remotes.mcp(), remotes.a2a()
    busy = agents.busy(None, mcp.url, a2a.url, lock=sample / "checkrein.lock")
    assert await busy.renew_lock(write=False) == ""
    mcp.set(description="Changed.")
    assert "Changed." in await busy.renew_lock(write=False)
