"""Saving a run, and going on with it."""

import asyncio
import dataclasses
import threading
import time

import pytest

from checkrein import (
    Agent,
    JournalError,
    Judge,
    Length,
    Limits,
    Media,
    Mock,
    MockTurn,
    ModelResponded,
    ProviderError,
    RunBusy,
    RunConflict,
    SetupError,
    idempotency_key,
    tool,
)
from checkrein.journal import loading as saved
from checkrein.journal.database import Database, open_database
from checkrein.state.state import fold
from checkrein.types.events import ApprovalDecided, CallResolved, RunStarted, SubAgentEvent
from checkrein.types.messages import user_message
from tests.support.journals import everything_in, sql
from tests.support.server import Reply, failure
from tests.support.wire import DIALECTS, agent_on, begins, says

ADD = [("a", "add", {"a": 1, "b": 2})]


@dataclasses.dataclass
class Sum:
    total: int


async def test_a_finished_run_gives_its_stored_result_and_does_nothing(server, add, journal):
    server.play(says("ollama", calls=ADD), says("ollama", calls=[("b", "submit_result", {"total": 3})]))
    first = await agent_on(server, tools=[add], output=Sum, journal=journal).run("Add.", run_id="r")
    again = agent_on(server, tools=[add], output=Sum, journal=journal)
    assert first == await again.run("Add.", run_id="r") == await again.resume("r")
    assert (first.output, len(server.received), add.calls) == (Sum(3), 2, [(1, 2)])


@pytest.mark.parametrize("provider", DIALECTS)
async def test_a_run_that_failed_goes_on_with_the_very_request_that_failed(provider, server, add, journal):
    server.play(says(provider, calls=ADD, thinking="Hm."), failure(400), says(provider, "3"))
    with pytest.raises(ProviderError):
        await agent_on(server, provider, tools=[add], journal=journal).run("Add.", run_id="r")
    result = await agent_on(server, provider, tools=[add], journal=journal).resume("r")
    assert (result.output, result.turns, result.usage.total_tokens, add.calls) == ("3", 2, 50, [(1, 2)])
    assert server.bodies[1] == server.bodies[2]


@pytest.mark.parametrize(
    ("prompt", "changes", "words"),
    [
        ("Other.", {}, "prompt"),
        ("Go.", {"name": "other"}, "agent name"),
    ],
)
async def test_the_same_id_with_another_prompt_or_agent_is_a_conflict(prompt, changes, words, journal):
    await Agent("mock", journal=journal).run("Go.", run_id="r")
    with pytest.raises(RunConflict, match=f"another {words}"):
        await Agent("mock", journal=journal, **changes).run(prompt, run_id="r")


async def test_resuming_what_is_not_there_says_so_and_creates_nothing(journal):
    for _ in range(2):
        with pytest.raises(SetupError, match="no journal at"):
            await Agent("mock", journal=journal).resume("r")
    await Agent("mock", journal=journal).run("Go.", run_id="ticket-1")
    for agent, words in [(Agent("mock", journal=journal), "Did you mean 'ticket-1'"), (Agent("mock"), "Pass journal=")]:
        with pytest.raises(SetupError, match=words):
            await agent.resume("ticket1")


@pytest.mark.parametrize("limit", [{"max_turns": 1}, {"max_tokens": 20}, {"max_cost_usd": 0.007}])
async def test_a_run_stopped_by_a_limit_stays_stopped_until_it_is_raised(limit, server, add, journal):
    server.play(says("ollama", calls=ADD, usage=(1800, 100)), says("ollama", "3"))
    settings = {"tools": [add], "journal": journal, "price": {"input": 3, "output": 15}}
    for _ in range(2):
        assert not (await agent_on(server, limits=limit, **settings).run("Add.", run_id="r")).ok
    result = await agent_on(server, **settings).resume("r")
    assert (result.output, result.usage.input_tokens, len(server.received), add.calls) == ("3", 1820, 2, [(1, 2)])


async def test_a_sub_agent_stopped_by_its_parents_limit_goes_on_under_a_higher_one(journal):
    made = []

    async def act(tag: str) -> str:
        while tag == "sibling" and "b" not in made:
            await asyncio.sleep(0.05)
        made.append(tag)
        return "word " * 100

    def agent(tokens):
        child = Agent(Mock([*[Mock.call("act", tag=tag) for tag in "abc"], "All three."]), tools=[act])
        calls = [Mock.call("agent", prompt="Go."), Mock.call("act", tag="sibling")]
        script = Mock([calls, lambda request: request.messages[-1].tool_results[0].text])
        return Agent(script, tools=[child, act], limits=Limits(max_tokens=tokens), journal=journal)

    assert (await agent(100).run("Go.", run_id="r")).status == "token_budget_exceeded"
    assert made == ["a", "b", "sibling"]
    assert "All three." in (await agent(None).resume("r")).output
    assert made == ["a", "b", "sibling", "c"]


async def test_a_reply_that_the_ceiling_cut_off_is_asked_for_again(journal):
    def agent(ceiling):
        return Agent(
            Mock(["word " * 5000]),
            price={"input": 1, "output": 10},
            limits=Limits(max_cost_usd=ceiling),
            journal=journal,
        )

    assert (await agent(0.01).run("Go.", run_id="r")).status == "cost_limit_reached"
    result = await agent(1).resume("r")
    assert (result.ok, len(result.messages), result.cost_usd > 0.07) == (True, 2, True)


async def test_the_reservation_of_a_lost_request_and_the_time_spent_carry_over(server, journal):
    server.play(Reply(begins("ollama", "Half"), stall=True))
    settings = {"price": {"input": 3, "output": 15}, "journal": journal}
    for limits, status in [
        *[({"max_cost_usd": 0.05, "max_duration_secs": 0.5}, "duration_limit_reached")] * 2,
        ({"max_cost_usd": 0.05}, "cost_limit_reached"),
    ]:
        assert (await agent_on(server, limits=limits, **settings).run("Go.", run_id="r")).status == status
    assert len(server.received) == 1


async def interrupted(agent, reached):
    run = asyncio.create_task(agent.run("Go.", run_id="r"))
    await reached.wait()
    run.cancel()
    await asyncio.wait([run])


@pytest.fixture
def pay():
    """A tool that hangs the first time. Its `keys` are the idempotency keys that it saw."""

    async def pay(amount: int) -> str:
        pay.keys.append(idempotency_key())
        if len(pay.keys) == 1:
            pay.reached.set()
            await asyncio.Event().wait()
        return "Paid."

    pay.keys, pay.reached = [], asyncio.Event()
    return pay


PAYING = [Mock.call("pay", amount=5), lambda request: request.messages[-1].text]


async def test_an_idempotent_call_is_made_again_with_the_same_key(pay, journal):
    agent = Agent(Mock(PAYING), tools=[tool(pay, idempotent=True)], journal=journal)
    await interrupted(agent, pay.reached)
    assert (await agent.resume("r")).output == "Paid."
    await agent.run("Go.")
    assert pay.keys[0] == pay.keys[1] != pay.keys[2]


@pytest.mark.parametrize("resume_first", [True, False])
@pytest.mark.parametrize(
    ("decision", "text", "calls"),
    [
        ({"outcome": "happened"}, "took effect", 1),
        ({"outcome": "happened", "result": "Receipt 7."}, "Receipt 7.", 1),
        ({"outcome": "retry"}, "Paid.", 2),
        ({"outcome": "abort"}, "aborted", 1),
    ],
)
async def test_a_call_in_flight_pauses_the_run_until_a_person_resolves_it(
    resume_first, decision, text, calls, pay, journal
):
    agent = Agent(Mock(PAYING), tools=[pay], journal=journal, on_approval=lambda _: True)
    await interrupted(agent, pay.reached)
    for _ in range(2 * resume_first):
        (wait,) = (paused := await agent.resume("r")).waiting_for
        assert (paused.status, wait.kind, wait.arguments, len(pay.keys)) == ("paused", "unknown", {"amount": 5}, 1)
    with pytest.raises(SetupError, match="needs resolve"):
        await agent.approve("r")
    await agent.resolve("r", **decision)
    result = await agent.resume("r")
    assert (text in result.text + result.reason, result.ok, len(pay.keys)) == (True, text != "aborted", calls)


async def test_a_judges_verdict_is_not_bought_twice(server, journal):
    checking = asyncio.Event()

    async def slow(_):
        if not checking.is_set():
            while len(server.received) < 2:
                await asyncio.sleep(0.02)
            await asyncio.sleep(0.3)
            checking.set()
            await asyncio.Event().wait()

    server.play(says("ollama", "Answer."), says("ollama", "PASS"))
    agent = agent_on(server, guardrails=[Judge("Good?"), slow], journal=journal)
    await interrupted(agent, checking)
    assert ((await agent.resume("r")).output, len(server.received)) == ("Answer.", 2)


async def test_a_second_holder_is_refused_and_one_that_lost_its_lease_starts_nothing(add, journal):
    agent = Agent(Mock([Mock.call("add", a=1, b=2), "3"]), tools=[add], journal=journal)
    with pytest.raises(RunBusy, match="taken over"):  # noqa: PT012
        async for event in agent.stream("Go.", run_id="r"):
            if isinstance(event, ModelResponded):
                with pytest.raises(RunBusy, match="in use by process"):
                    await agent.resume("r")
                sql(journal, "UPDATE runs SET held_until = 0")  # as if this holder had been frozen
                assert (await agent.resume("r")).output == "3"
    assert (add.calls, (await agent.resume("r")).ok) == ([(1, 2)], True)


async def test_a_lease_is_renewed_while_the_event_loop_is_blocked(journal):
    async def block() -> bool:
        time.sleep(1)
        return sql(journal, "SELECT held_until FROM runs")[0][0] > time.time()

    agent = Agent(Mock([Mock.call("block"), PAYING[1]]), tools=[block], journal=journal, lease_seconds=0.5)
    assert (await agent.run("Go.")).output == "true"


async def test_a_damaged_run_is_not_resumed(add, journal):
    agent = Agent(Mock([Mock.call("add", a=1, b=2)]), tools=[add], journal=journal, max_turns=1)
    await agent.run("Go.", run_id="r")
    sql(journal, "DELETE FROM events WHERE number > 4")
    with pytest.raises(JournalError, match="Event 5 is missing"):
        await agent.resume("r")
    assert add.calls == [(1, 2)]


async def test_storage_is_linear_and_large_values_are_kept_once(journal):
    def fetch(n: int) -> list:
        return ["é" * 100_000, Media(bytes(range(256)) * 400, "image/png")]

    agent = Agent(
        Mock([*(Mock.call("fetch", n=n) for n in range(50)), "Done."]), tools=[fetch], journal=journal, max_turns=60
    )
    assert await agent.run("Go.", run_id="r") == await agent.resume("r")
    assert (sql(journal, "SELECT count(*) FROM blobs"), len(everything_in(journal)) < 700_000) == ([(2,)], True)


async def test_concurrent_runs_share_commits(journal, monkeypatch):
    commits, transact = [], Database._transact
    monkeypatch.setattr(Database, "_transact", lambda db, jobs: commits.append(len(jobs)) or transact(db, jobs))
    agent = Agent("mock", journal=journal)
    assert all(result.ok for result in await asyncio.gather(*(agent.run("Go.") for _ in range(100))))
    assert len(commits) < sum(commits) / 3


async def test_a_stream_gives_the_same_events_in_the_same_order_with_a_journal(add, journal):
    async def names(**settings):
        mock = Mock([MockTurn("Hm.", [Mock.call("add", a=1, b=2)], thinking="So"), "Far too long.", "3"])
        return [
            type(e).__name__
            async for e in Agent(mock, tools=[add], guardrails=[Length(max_words=1)], **settings).stream("Go.")
        ]

    assert [name for name in await names(journal=journal) if name != "RequestPrepared"] == await names()


@pytest.mark.parametrize("name", ["\udcff", "a\0", "a" * 5000], ids=["surrogate", "nul", "long"])
async def test_an_id_that_cannot_be_stored_fails_no_other_run(name, journal):
    agent = Agent("mock", journal=journal)
    bad, *good = await asyncio.gather(
        *[agent.run("G\0.", run_id=it) for it in (name, "%s", "?:a'é")], return_exceptions=True
    )
    assert (type(bad), [result.ok for result in good]) == (SetupError, [True, True])


def test_the_wait_for_a_decision_after_a_crash_is_not_running_time():
    started = RunStarted("r", "mock", user_message("Go."), at=0)
    below = SubAgentEvent("r/a", CallResolved("b", "retry", None, at=900), at=900)
    assert fold([started, ApprovalDecided("c", True, at=500), below]).seconds == 0


async def test_a_long_chat_is_read_in_a_few_transactions_and_folded_on_another_thread(journal, monkeypatch):
    monkeypatch.setattr("checkrein.journal.reads._SENDS_AT_ONCE", 1)
    agent = Agent(Mock([f"Answer {n}. " * 500 for n in range(30)]), journal=journal)
    async with agent, open_database(agent.journal.address) as database:
        chat = agent.chat(id="c")
        for n in range(30):
            last = await chat.send(f"Question {n}.")
        reads, threads, read = [], set(), database.read
        monkeypatch.setattr(database, "read", lambda work: reads.append(work) or read(work))
        monkeypatch.setattr(saved, "fold", lambda *given: threads.add(threading.current_thread().name) or fold(*given))
        state = await saved.load(database, last.run_id)
    assert (state.result().messages, len(reads), threads) == (last.messages, 3, {"checkrein-call"})


@pytest.mark.parametrize("hidden", ["2022-06-28", "Acme Trading, Ltd."])
async def test_a_run_resumes_and_replays_when_what_was_redacted_in_it_is_no_longer_a_secret(hidden, journal, tmp_path):
    def agent(key):
        return Agent(Mock(["Done."]), system=f"Use {hidden} well.", api_key=key, journal=journal)

    first = await agent(hidden).run(prompt := f"Copy {hidden}, then {hidden} again.", run_id="r")
    assert (hidden.encode() in everything_in(journal), await agent(None).run(prompt, run_id="r")) == (False, first)
    agent(None).export("r", tmp_path / "run.json")
    assert (await agent(None).replay(tmp_path / "run.json")).ok
    for key, other in [
        (None, prompt + " Twice."),
        (None, "Do not c" + prompt[1:]),
        (hidden, prompt.replace(", t", "s, t")),
    ]:
        with pytest.raises(RunConflict, match="another prompt"):
            await agent(key).run(other, run_id="r")
