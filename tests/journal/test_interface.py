"""`Journal` in a user's hands, and the calls of `Agent` that go with it."""

import asyncio

import pytest

from checkrein import Agent, Journal, Mock, RunSuspended, SetupError, tool

SCRIPT = [Mock.call("add", a=1, b=2), lambda request: request.messages[-1].text]


async def test_a_journal_with_no_agent_lists_and_decides_each_customers_run(journal, add):
    agent, saved = Agent(Mock(SCRIPT), tools=[tool(add, ask=True)], journal=journal), Journal(journal)
    paused = await asyncio.gather(*(agent.run("Go.", run_id=f"r{n}", context={"customer": n}) for n in (7, 8)))
    assert {it["id"] for it in await saved.runs(status="paused")} == {"r7", "r8"}
    assert (await saved.events("r8"))[0].context == {"customer": 8}
    assert (await saved.approve("r7")).arguments == paused[0].waiting_for[0].arguments
    await saved.deny("r8", reason="Not today.")
    approved, denied = await asyncio.gather(agent.resume("r7"), agent.resume("r8"))
    assert (approved.output, denied.output.endswith("Not today."), add.calls) == ("3", True, [(1, 2)])
    assert (await saved.runs(status="paused"), len(await saved.runs(limit=1))) == ([], 1)


def test_blocking_code_reads_exports_and_prunes(journal, tmp_path):
    agent = Agent("mock", journal=(saved := Journal(journal)))
    result = agent.run_sync("Go.")
    assert (agent.journal, saved.events_sync(result.run_id)) == (saved, result.events)
    saved.export_sync(result.run_id, tmp_path / "run.json")
    assert (saved.prune_sync(1), saved.prune_sync(0), saved.runs_sync()) == (0, 1, [])
    assert agent.replay_sync(tmp_path / "run.json").output == result.output


async def test_a_chats_sends_are_listed_with_its_id(journal):
    agent = Agent("mock", journal=journal)
    chat = await agent.open_chat("support-7")
    await chat.send("One.")
    await chat.send("Two.")
    assert [(it["chat"], it["prompt"]) for it in await agent.journal.runs()] == [
        ("support-7", "Two."),
        ("support-7", "One."),
    ]


async def test_a_mistake_is_named_and_reading_creates_no_file(sqlite_file):
    saved = Journal(sqlite_file)
    with pytest.raises(SetupError):
        await saved.runs()
    assert not sqlite_file.exists()
    await Agent("mock", journal=saved).run("Go.", run_id="ticket-7")
    with pytest.raises(SetupError, match="Did you mean 'paused'"):
        await saved.runs(status="pause")
    with pytest.raises(SetupError, match="Did you mean 'ticket-7'"):
        await saved.events("ticket7")
    with pytest.raises(SetupError, match="journal="):
        _ = Agent("mock").journal


async def test_a_suspended_run_finishes_its_step_and_another_agent_goes_on(journal):
    stopping, calls = asyncio.Event(), []

    async def add(a: int, b: int) -> int:
        calls.append((a, b))
        stopping.set()
        return a + b

    agent = Agent(Mock(SCRIPT), tools=[tool(add, ask=True)], journal=journal)
    await agent.run("Go.", run_id="r")
    await agent.approve("r")
    with pytest.raises(RunSuspended):
        await agent.resume("r", suspend=stopping)
    assert ((await agent.replace().resume("r")).output, calls) == ("3", [(1, 2)])


def test_a_loaded_or_replaced_agent_saves_where_it_is_told_and_the_original_is_unchanged(sqlite_file, tmp_path):
    (script := tmp_path / "till.py").write_text("from checkrein import Agent\nclerk = Agent('mock', system='Hi.')")
    original = Agent.load(f"{script}:clerk")
    saving = original.replace(journal=sqlite_file)
    assert (saving.name, saving.settings.system, original.settings.journal) == ("clerk", "Hi.", None)
    run_id = saving.run_sync("Go.").run_id
    assert Agent.load(f"{script}:clerk", journal=sqlite_file).resume_sync(run_id).ok
