"""`Journal` in a user's hands, and the calls of `Agent` that go with it."""

import asyncio
import uuid

import pytest

from checkrein import Agent, Journal, Mock, MockTurn, RunSuspended, SetupError, Usage, tool
from checkrein.journal.queue import Assignment
from tests.support.journals import sql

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


async def ids(saved, **filters):
    return [run["id"] for run in await saved.runs(**filters)]


async def test_a_context_filter_compares_values_as_json(journal):
    agent, key = Agent("mock", journal=journal), uuid.uuid4()
    values = {"seven": 7, "text": "7", "one": 1, "true": True, "null": None, "key": key, "deep": {"a": 1, "b": ["\0"]}}
    await asyncio.gather(*(agent.run("Go.", run_id=name, context={"customer": it}) for name, it in values.items()))
    await agent.run("Go.", run_id="pro", context={"plan": "pro", "customer": 7.0})
    await agent.run("Go.", run_id="nobody")
    saved = agent.journal
    for name, value in (values | {"deep": {"b": ["\0"], "a": 1}}).items():
        assert await ids(saved, context={"customer": value}) == ["pro"] * (name == "seven") + [name]
    assert await ids(saved, context={"customer": 7, "plan": "pro"}) == ["pro"]
    assert await ids(saved, context={"customer": 7}, limit=1) == ["pro"]
    assert await ids(saved, context={"customer": 1, "plan": "pro"}) == []
    assert await ids(saved, context={"customer": 7}, status="paused") == []
    assert len(await saved.runs(context={})) == 9


async def test_a_queued_run_is_found_before_and_after_it_begins(journal):
    saved = (agent := Agent("mock", journal=journal)).journal
    await saved.queue.submit("q", saved.queue.new_run("Go.", "q", {"customer": 7}, {}), Assignment("clerk", "tasks"))
    assert await ids(saved, context={"customer": 7}, status="queued") == ["q"]
    await agent.resume("q")
    assert await ids(saved, context={"customer": 7}) == ["q"]


def priced(script, **settings):
    """Each reply costs a dollar."""
    turns = [MockTurn(it) if isinstance(it, str) else MockTurn(calls=[it]) for it in script]
    mock = Mock([MockTurn(turn.text, turn.calls, usage=Usage(1_000_000, 0)) for turn in turns])
    return Agent(mock, price={"input": 1, "output": 1}, **settings)


async def test_filters_and_sums_read_no_event(journal):
    agent = priced(["Done."], journal=journal)
    await asyncio.gather(*(agent.run("Go.", context={"customer": n % 2}) for n in range(5)))
    sql(journal, "DROP TABLE events")
    assert (len(await agent.journal.runs(context={"customer": 0})), await agent.journal.spend()) == (3, 5)
    assert [await agent.journal.spend(context={"customer": n}) for n in range(3)] == [3, 2, 0]


@pytest.mark.parametrize("middle_is_saved", [True, False])
async def test_spend_counts_a_run_that_a_tool_started_once(middle_is_saved, journal):
    async def look_up() -> str:
        return (await priced(["Found."], journal=journal).run("Go.", context={"customer": 7, "step": "last"})).output

    async def research() -> str:
        middle = priced([Mock.call("look_up"), "Read."], tools=[look_up], journal=journal if middle_is_saved else None)
        return (await middle.run("Go.")).output

    helper = priced([Mock.call("research"), "Helped."], name="helper", tools=[research])
    outer = priced([Mock.call("helper", prompt="Go."), "Done."], tools=[helper], journal=journal)
    assert (await outer.run("Go.", context={"customer": 7})).cost_usd == 7
    filters = [None, {"customer": 7}, {"step": "last"}]
    assert [await outer.journal.spend(context=it) for it in filters] == [7, 7, 1]
    sql(journal, "UPDATE runs SET is_indexed = FALSE, reported_usd = 0")  # As format 1 left them.
    assert [await outer.journal.spend(context=it) for it in filters] == [7, 7, 1]


async def test_spend_counts_what_an_inner_run_cost_after_its_outer_run_ended(journal, add):
    inner = priced([Mock.call("add", a=1, b=2), "3"], tools=[tool(add, ask=True)], journal=journal)

    async def start() -> str:
        return (await inner.run("Go.", run_id="inner")).status

    await priced([Mock.call("start"), "Done."], tools=[start], journal=journal).run("Go.", context={"customer": 7})
    (wait,) = await inner.journal.waiting(context={"customer": 7})
    await inner.approve(wait.run_id, wait.call)
    await inner.resume(wait.run_id)
    assert await inner.journal.spend(context={"customer": 7}) == 4


async def test_waiting_lists_every_undecided_pause_with_its_run(journal, add, caplog):
    cashier = Agent(Mock(SCRIPT), name="cashier", tools=[tool(add, ask=True)])
    script = [[Mock.call("add", a=5, b=6), Mock.call("cashier", prompt="Go.")], "Done."]
    agent = Agent(Mock(script), tools=[tool(add, ask=True), cashier], journal=journal)
    for n in (7, 8, 9):
        await agent.chat(id=f"c{n}", context={"customer": n}).send("Go.", run_id=f"r{n}")
    await agent.approve("r7", "call_1")
    sql(journal, "DELETE FROM events WHERE run = 'r9' AND number = 2")
    assert [(it.run_id, it.call, it.arguments) for it in await agent.journal.waiting()] == [
        ("r7", "call_2/call_1", {"a": 1, "b": 2}),
        ("r8", "call_1", {"a": 5, "b": 6}),
        ("r8", "call_2/call_1", {"a": 1, "b": 2}),
    ]
    assert "'r9' is damaged" in caplog.text
    (wait,) = await agent.journal.waiting(context={"customer": 7})
    assert (wait.chat, wait.context, wait.kind) == ("c7", {"customer": 7}, "approval")


def test_blocking_code_waits_sums_and_deletes(journal, add):
    agent = priced([Mock.call("add", a=1, b=2)], tools=[tool(add, ask=True)], journal=journal)
    agent.run_sync("Go.", run_id="r", context=(context := {"customer": 7}))
    saved = Journal(journal)
    assert (saved.waiting_sync(context=context)[0].run_id, saved.spend_sync(context=context)) == ("r", 1)
    assert (saved.delete_sync(context=context), saved.runs_sync(context=context), saved.spend_sync()) == (1, [], 0)
