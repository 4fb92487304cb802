"""Runs that a tool or a guardrail starts by itself, and the requests of a whole tree of agents."""

import asyncio
import itertools
import json
import threading

import pytest

from checkrein import (
    Agent,
    CallWaiting,
    Limits,
    Mock,
    MockTurn,
    SetupError,
    SubAgentEvent,
    ToolFinished,
    Usage,
    run_context,
    tool,
)
from tests.support.calling import finished

PRICE = {"input": 0, "output": 1000}  # Ten cents for 100 tokens.
DEAR = MockTurn("An answer.", usage=Usage(10, 100), delay=0.01)


def repeat(request):
    return request.messages[-1].text


def whose() -> str:
    return str(run_context())


async def streamed(agent):
    return [event async for event in agent.stream("Go.")][-1].result


def ways_to_start(inner):
    async def awaited() -> str:
        return (await inner.run("Go.")).text

    def blocking() -> str:
        return inner.run_sync("Go.").text

    async def blocking_the_loop() -> str:
        return inner.run_sync("Go.").text

    def on_a_new_loop() -> str:
        return asyncio.run(streamed(inner)).text

    async def in_a_chat() -> str:
        return (await inner.chat().send("Go.")).text

    return {it.__name__: it for it in (awaited, blocking, blocking_the_loop, on_a_new_loop, in_a_chat)}


WAYS = list(ways_to_start(None))


@pytest.mark.parametrize("way", WAYS)
async def test_runs_started_in_parallel_tools_keep_to_the_ceiling_and_are_on_the_record(way, sqlite_file):
    inner = Agent(model := Mock([DEAR]), price=PRICE, max_tokens=100)
    script = Mock([MockTurn(calls=[Mock.call(way)] * 8, usage=Usage(10, 1)), "Done."])
    settings = {"price": PRICE, "limits": Limits(max_cost_usd=0.35), "journal": sqlite_file}
    outer = Agent(script, tools=[ways_to_start(inner)[way]], **settings)
    result = await outer.run("Go.", run_id="r")
    assert 0.3 < sum(request.max_tokens for request in model.requests) / 1000 <= result.cost_usd <= 0.35
    assert any(isinstance(event, SubAgentEvent) for event in result.events)
    assert (await outer.resume("r")).cost_usd == pytest.approx(result.cost_usd, abs=0.02)


@pytest.mark.parametrize("way", WAYS)
async def test_overlapping_runs_each_pass_their_own_context_down(way):
    inner = Agent(Mock([Mock.call("whose"), repeat]), tools=[whose])
    outer = Agent(Mock([Mock.call(way), repeat]), tools=[ways_to_start(inner)[way]])
    results = await asyncio.gather(*(outer.run("Go.", context={"customer": n}) for n in range(5)))
    assert [result.output for result in results] == [str({"customer": n}) for n in range(5)]


async def test_a_guardrail_that_runs_an_agent_spends_the_runs_money():
    critic = Agent(Mock([DEAR]), price=PRICE)

    async def check(answer):
        return (await critic.run(answer)).ok

    result = await Agent(Mock([MockTurn("Hi.", usage=Usage(10, 1))]), price=PRICE, guardrails=[check]).run("Go.")
    assert (result.ok, result.cost_usd) == (True, pytest.approx(0.101))


async def test_an_unpriced_model_is_not_asked_under_a_ceiling(server, caplog):
    inner = Agent("openai-compatible/unlisted", base_url=server.url)
    tools = [ways_to_start(inner)["awaited"]]
    outer = Agent(Mock([Mock.call("awaited"), "Done."]), tools=tools, price=PRICE, limits={"max_cost_usd": 99})
    assert (finished(await outer.run("Go."))[0].outcome, server.bodies) == ("error", [])
    assert "has no known price" in caplog.text


async def test_a_nested_run_keeps_its_own_journal_and_id(add, sqlite_file):
    inner = Agent(Mock([Mock.call("add", a=1, b=2), "3"]), tools=[add], journal=sqlite_file)

    async def once() -> str:
        return (await inner.run("Add.", run_id="sum-1")).output

    result = await Agent(Mock([Mock.call("once"), Mock.call("once"), repeat]), tools=[once]).run("Go.")
    assert (result.output, add.calls) == ("3", [(1, 2)])


async def test_a_call_is_not_over_until_a_run_that_it_left_in_a_task_is():
    inner, tasks = Agent(Mock([DEAR]), price=PRICE), []

    async def start() -> None:
        tasks.append(asyncio.create_task(inner.run("Go.")))

    result = await Agent(Mock([Mock.call("start"), "Done."]), tools=[start], price=PRICE).run("Go.")
    assert (tasks[0].result().ok, result.cost_usd > 0.1) == (True, True)


async def test_a_task_that_outlives_its_call_does_not_act_for_that_customer():
    inner, go, tasks = Agent(Mock([Mock.call("whose"), repeat]), tools=[whose]), asyncio.Event(), []

    async def consume():
        await go.wait()
        return await inner.run("Go.")

    async def start() -> None:
        tasks.append(asyncio.create_task(consume()))

    await Agent(Mock([Mock.call("start"), "Done."]), tools=[start]).run("Go.", context={"customer": 7})
    go.set()
    assert (await tasks[0]).output == "{}"


async def test_the_thread_of_a_tool_that_timed_out_can_spend_no_more():
    inner, timed_out, over = Agent(model := Mock(["Hi."])), threading.Event(), threading.Event()

    def late() -> None:
        timed_out.wait(20)
        try:
            inner.run_sync("Go.")
        finally:
            over.set()

    await Agent(Mock([Mock.call("late"), "Done."]), tools=[tool(late, timeout=0.01)]).run("Go.")
    timed_out.set()
    assert (await asyncio.to_thread(over.wait, 20), model.requests) == (True, [])


async def test_an_unknown_outcome_in_one_nested_run_binds_the_next():
    paid = []

    async def pay() -> None:
        paid.append(True)
        raise TimeoutError

    inner = Agent(Mock([Mock.call("pay"), "Unsure."]), tools=[pay])
    tools = [ways_to_start(inner)["awaited"]]
    await Agent(Mock([Mock.call("awaited"), Mock.call("awaited"), "Done."]), tools=tools).run("Go.")
    assert paid == [True]


@pytest.mark.parametrize(("limits", "most"), [({}, 250), ({"max_turns": 4}, 100), ({"max_requests": 30}, 30)])
async def test_the_requests_of_a_tree_of_spawned_agents_are_bounded(limits, most):
    numbers = itertools.count()

    def fan_out(request):
        if any(offered.name == "spawn_agent" for offered in request.tools):
            return [Mock.call("spawn_agent", prompt=f"Part {next(numbers)}.") for _ in range(3)]
        return Mock.call("log", level="info", message=str(next(numbers)))

    model = Mock([fan_out] * 300)
    result = await Agent(model, tools=["spawn_agent", "log"], limits=limits).run("Go.")
    assert result.status == "max_turns_reached"
    assert len(model.requests) == most


def test_a_sub_agents_journal_must_be_its_parents(tmp_path):
    helper = Agent("mock", name="helper", journal=tmp_path / "a.db")
    assert Agent("mock", tools=[helper], journal=tmp_path / "a.db").run_sync("Go.").ok
    for journal in (None, tmp_path / "b.db"):
        with pytest.raises(SetupError, match="'helper' has a journal of its own"):
            Agent("mock", tools=[helper], journal=journal)


def test_a_chat_or_an_overridden_run_is_refused_as_a_sub_agent():
    class Polite(Agent):
        async def run(self, prompt, **options):
            return await super().run(f"Please: {prompt}", **options)

    for given, words in ((Agent("mock").chat(), "got Chat"), (Polite("mock"), "its own way to run")):
        with pytest.raises(SetupError, match=words):
            Agent("mock", tools=[given])


def billing(paid):
    def pay(amount: int) -> str:
        paid.append(amount)
        raise TimeoutError

    return Agent(Mock([Mock.call("pay", amount=50), "Unsure."] * 2), tools=[pay], name="billing")


def through_a_function(agent):
    async def billing(prompt: str) -> str:
        return (await agent.run(prompt)).output

    return billing


@pytest.mark.parametrize("wrap", [through_a_function, lambda agent: agent], ids=["nested", "sub-agent"])
@pytest.mark.parametrize("kept_in", ["memory", "history", "journal"])
async def test_a_call_in_doubt_below_is_not_repeated_by_a_later_send(wrap, kept_in, tmp_path):
    paid = []
    agent = Agent(
        Mock([Mock.call("billing", prompt="Pay 50."), "Done."] * 2),
        tools=[wrap(billing(paid))],
        journal=tmp_path / "runs.db" if kept_in == "journal" else None,
    )
    chat = agent.chat()
    await chat.send("Pay.")
    if kept_in != "memory":
        chat = (
            agent.chat(json.loads(json.dumps(chat.history))) if kept_in == "history" else await agent.open_chat(chat.id)
        )
    again = await chat.send("Pay again.")
    asked = [event.innermost.name for event in again.events if isinstance(event.innermost, ToolFinished | CallWaiting)]
    assert (paid, asked[0]) == ([50], "pay")


async def test_a_tool_whose_run_fails_after_a_side_effect_is_not_called_again_unasked():
    refunded = []

    def refund(order: int) -> str:
        refunded.append(order)
        return "Refunded."

    inner = Agent(Mock([Mock.call("refund", order=1), Mock.error(400)]), tools=[refund])
    script = [Mock.call("billing", prompt="Refund 1.")] * 2 + ["Done."]
    result = await Agent(Mock(script), tools=[through_a_function(inner)]).run("Refund.")
    assert (refunded, [event.outcome for event in finished(result)]) == ([1], ["unknown", "not_run"])


async def test_a_saved_chat_that_a_tool_opens_has_the_callers_context(tmp_path):
    inner = Agent(Mock([Mock.call("whose"), repeat]), tools=[whose], journal=tmp_path / "runs.db")

    async def notes() -> str:
        return (await (await inner.open_chat(f"notes-{run_context()['who']}")).send("Go.")).text

    agent = Agent(Mock([Mock.call("notes"), repeat]), tools=[notes])
    results = await asyncio.gather(*(agent.run("Go.", context={"who": who}) for who in "ab"))
    assert [finished(result)[0].text for result in results] == ["{'who': 'a'}", "{'who': 'b'}"]
