"""A saved chat is one line of sends, whoever holds it."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from checkrein import Agent, ApprovalDecided, ChatBusy, Mock, MockTurn, ProviderError, RunConflict, SetupError
from checkrein.journal.database import open_database
from checkrein.journal.pruning import prune
from checkrein.state.checkpoint import checkpoint_of, restore
from checkrein.state.state import fold
from checkrein.types.checkpoint import SENDS_PER_CHECKPOINT
from checkrein.types.events import RemoteContextChanged, SecretRedacted
from tests.support.journals import sql


def prompts(agent):
    return [message["content"] for message in agent.chat(id="c").history if message["role"] == "user"]


async def test_two_handles_take_turns(journal):
    agent = Agent("mock", journal=journal)
    one, other = agent.chat(id="c"), agent.chat(id="c")
    for chat, text in ((one, "a"), (other, "b"), (one, "c")):
        await chat.send(text)
    assert prompts(agent) == ["a", "b", "c"]


async def test_of_two_sends_at_once_one_is_refused(journal):
    agent = Agent(mock := Mock([MockTurn("Hello.", delay=0.05)]), journal=journal)
    sends = await asyncio.gather(*[agent.chat(id="c").send(text) for text in "ab"], return_exceptions=True)
    assert (sum(isinstance(it, ChatBusy) for it in sends), len(mock.requests), len(prompts(agent))) == (1, 1, 1)


async def test_a_redelivered_send_gives_its_old_result_and_loses_nothing(journal):
    chat = (agent := Agent("mock", journal=journal)).chat(id="c")
    for text in "aba":
        assert (await chat.send(text, run_id=text)).output.endswith(text)
    assert (len(chat.history), chat.turn_count) == (4, 2)
    await chat.send("c")
    assert prompts(agent) == ["a", "b", "c"]


async def test_a_send_that_was_asked_again_is_not_resumed_and_does_not_keep_the_chat_from_pruning(journal):
    chat = (agent := Agent(Mock([Mock.error(401), "Paid."]), journal=journal)).chat(id="c")
    with pytest.raises(ProviderError):
        await chat.send("Pay.", run_id="first")
    await chat.send("Pay.", run_id="second")
    with pytest.raises(RunConflict, match="moved on to 'second'"):
        await agent.resume("first")
    async with open_database(agent.journal.address) as database:
        assert await prune(database, 0, unfinished=False) == 2


def test_clearing_is_saved(journal):
    chat = (agent := Agent("mock", journal=journal)).chat(id="c")
    chat.send_sync("a", run_id="r")
    chat.clear_history()
    assert prompts(agent) == []
    chat.send_sync("b")
    assert (prompts(agent), agent.resume_sync("r").ok) == (["b"], True)


@pytest.fixture
def careful(add, journal):
    def reply(request):
        return Mock.call("add", a=1, b=2) if request.messages[-1].text == "Add." else "Fine."

    return Agent(Mock([reply] * 3), tools=[add], ask=["add"], journal=journal)


def test_an_abandoned_send_never_makes_its_call_though_it_was_approved(careful, add):
    (chat := careful.chat(id="c")).send_sync("Add.", run_id="r")
    careful.approve_sync("r")
    elsewhere = careful.chat(id="c")
    chat.abandon_sync()
    with pytest.raises(SetupError, match="not waiting for anyone"):
        careful.approve_sync("r")
    attempts = [careful.resume_sync("r"), elsewhere.resume_sync(), chat.send_sync("Add.", run_id="r")]
    assert ([result.status for result in attempts], add.calls) == (["cancelled"] * 3, [])
    assert chat.send_sync("Never mind.").output == "Fine."


def test_abandoning_spares_a_later_send_that_the_caller_has_not_seen(careful):
    (chat := careful.chat(id="c")).send_sync("Add.", run_id="first")
    behind = careful.chat(id="c")
    chat.abandon_sync()
    chat.send_sync("Add.", run_id="second")
    behind.abandon_sync()
    assert [behind.unfinished_run, careful.chat(id="c").unfinished_run] == ["second"] * 2


@pytest.mark.parametrize("other", [{"customer": 8}, None])
def test_a_saved_chat_opens_only_for_whom_it_was_started(other, journal):
    early = (agent := Agent("mock", journal=journal)).chat(id="c", context=other)
    agent.chat(id="c", context={"customer": 7}).send_sync("Private.")
    for act in (lambda: agent.chat(id="c", context=other), lambda: early.send_sync("Tell me.")):
        with pytest.raises(RunConflict, match="another context"):
            act()
    assert (early.history, len(agent.chat(id="c", context={"customer": 7}).history)) == ([], 2)


def test_a_paused_send_that_is_cleared_frees_the_chat_and_never_makes_its_call(careful, add):
    (chat := careful.chat(id="c")).send_sync("Add.", run_id="r")
    chat.clear_history()
    assert chat.send_sync("Never mind.").output == "Fine."
    for act in (careful.approve_sync, careful.resume_sync):
        with pytest.raises(RunConflict, match="cannot go on"):
            act("r")
    assert add.calls == []


async def test_opening_and_clearing_wait_for_a_locked_journal_without_blocking_the_loop(sqlite_file):
    agent = Agent(Mock(["Hi.", "Again."]), journal=sqlite_file)
    await agent.chat(id="c", context={"customer": 7}).send("Go.")
    with closing(sqlite3.connect(sqlite_file, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        chat = await agent.open_chat("c", context={"customer": 7})
        assert len(chat.history) == 2
        clearing = asyncio.create_task(chat.clear())
        await asyncio.sleep(0.1)
        assert not clearing.done()
        other.execute("COMMIT")
    await clearing
    assert (await agent.open_chat("c")).history == []


async def test_open_chat_refuses_another_customers_chat(journal):
    agent = Agent("mock", journal=journal)
    await (await agent.open_chat("c", context={"customer": 7})).send("Go.")
    with pytest.raises(RunConflict, match="another context"):
        await agent.open_chat("c", context={"customer": 8})


async def test_a_long_chat_goes_on_without_reading_its_early_sends_and_the_journal_keeps_them(journal):
    agent, sends = Agent("mock", journal=journal), [f"Send {n}." for n in range(2 * SENDS_PER_CHECKPOINT + 3)]
    async with agent:
        for text in sends:
            (chat := await agent.open_chat("c")).push_message({"role": "user", "content": "Added."})
            await chat.send(text, run_id=text)
    assert [(await agent.journal.events(text))[0].prompt.text for text in sends] == sends
    early = ", ".join(f"'{text}'" for text in sends[: 2 * SENDS_PER_CHECKPOINT])
    sql(journal, f"DELETE FROM events WHERE run IN ({early})")
    await (await agent.open_chat("c")).send("Last.")
    assert prompts(agent) == [*(said for text in sends for said in ("Added.", text)), "Last."]


async def test_a_checkpoint_holds_all_that_a_send_takes_from_the_one_before():
    def pay() -> str:
        raise TimeoutError

    def report() -> str:
        return "x" * 1000

    mock = Mock([[Mock.call("pay"), Mock.call("report")], "Done."])
    events = (
        await Agent(mock, tools=[pay, report], max_result_chars=200, limits={"max_cost_usd": 1}).run("Go.")
    ).events
    earlier = fold([*events[:-1], SecretRedacted(), RemoteContextChanged("crm", "me", "context"), events[-1]])
    earlier.apply(ApprovalDecided("call_1", True, standing="a digest"))
    followed, restored = fold([], earlier), fold([])
    restore(restored, saved := checkpoint_of(followed))
    assert all(getattr(saved, name) for name in saved.__struct_fields__)
    followed.conversation.sends_until_checkpoint = SENDS_PER_CHECKPOINT

    def fields(state):
        found = {name: getattr(value, "__dict__", value) for name, value in vars(state).items()}
        return found | {"conversation": found["conversation"] | {"labels": vars(state.conversation.labels)}}

    assert fields(restored) == fields(followed)


async def test_a_chat_that_was_saved_without_checkpoints_gets_one_with_its_next_send(journal, monkeypatch):
    chat = (agent := Agent("mock", journal=journal)).chat(id="c")
    with monkeypatch.context() as patch:
        patch.setattr("checkrein.chat.checkpoint_of", lambda state: None)
        for number in range(20):
            await chat.send("Old.", run_id=f"old{number}")
    await agent.chat(id="c").send("New.")
    sql(journal, "DELETE FROM events WHERE run IN (SELECT id FROM runs WHERE prompt = 'Old.')")
    assert prompts(agent) == ["Old."] * 20 + ["New."]
