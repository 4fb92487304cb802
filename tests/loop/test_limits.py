"""Limits on turns, tokens and time, and a model that goes round in circles."""

import asyncio

import pytest

from checkrein import Agent, Length, LimitReached, Limits, Mock, MockCall, MockTurn, SetupError, Usage
from tests.support.server import Reply, failure
from tests.support.wire import agent_on, begins, says


def adding(turns):
    return [MockTurn(f"Step {n}.", [Mock.call("add", a=n, b=1)], usage=Usage(40, 10)) for n in range(turns)]


@pytest.mark.parametrize(
    ("limits", "status", "turns"),
    [
        ({"max_turns": 2}, "max_turns_reached", 2),
        ({"max_turns": 12}, "max_turns_reached", 12),
        ({"max_tokens": None, "max_cost_usd": None, "max_duration_secs": None}, "max_turns_reached", 10),
        ({"max_turns": None, "max_requests": 13}, "max_turns_reached", 13),
        ({"max_tokens": 100}, "token_budget_exceeded", 2),
        ({"max_tokens": 101}, "token_budget_exceeded", 3),
        ({"max_tokens": 100, "on_limit_reached": {"action": "fail", "message": "Too dear."}}, "failed", 2),
        ({"max_turns": 1, "on_limit_reached": "escalate"}, "escalated", 1),
    ],
)
async def test_a_limit_stops_the_next_request_and_loses_nothing(limits, status, turns, add):
    mock = Mock(adding(20))
    result = await Agent(mock, tools=[add], limits=limits).run("Add.")
    assert (result.status, result.turns, len(mock.requests), len(add.calls)) == (status, turns, turns, turns)
    assert (result.text, result.usage.total_tokens, len(result.messages)) == (
        f"Step {turns - 1}.",
        50 * turns,
        1 + 2 * turns,
    )
    assert isinstance(result.events[-2], LimitReached)
    assert result.reason.startswith("Too dear.") == (status == "failed")


async def test_an_answer_on_the_last_allowed_turn_is_an_answer_and_is_still_checked():
    settings = {"limits": Limits(max_turns=1, max_tokens=20), "guardrails": [Length(max_words=1)]}
    assert (await Agent(Mock([MockTurn("Yes.", usage=Usage(90, 1))]), **settings).run("Go.")).ok
    blocked = await Agent(Mock(["Too long."]), **settings).run("Go.")
    assert (blocked.status, blocked.retry_count, blocked.guardrails_passed, blocked.text) == (
        "max_turns_reached",
        0,
        False,
        "",
    )


async def test_a_reply_cut_off_by_the_token_limit_says_so():
    result = await Agent(Mock(["word " * 100]), limits=Limits(max_tokens=50)).run("Go.")
    assert (result.status, result.usage.output_tokens) == ("token_budget_exceeded", 50)


@pytest.mark.parametrize("reply", [Reply(begins("anthropic", "Half"), stall=True), failure(429, retry_after=100)])
async def test_the_duration_interrupts_a_request_or_the_wait_for_one(reply, server, add):
    server.play(says("anthropic", calls=[("a", "add", {"a": 1, "b": 2})]), reply)
    async with agent_on(server, "anthropic", tools=[add], limits=Limits(max_duration_secs=1)) as agent:
        result = await agent.run("Go.")
    assert (result.status, result.messages[-1]["content"][0]["text"]) == ("duration_limit_reached", "3")
    assert result.usage.input_tokens == (40 if reply.stall else 20)


async def test_the_duration_interrupts_a_call_and_each_send_has_its_own(add):
    async def slow() -> None:
        await asyncio.Event().wait()

    mock = Mock([[Mock.call("slow"), Mock.call("add", a=1, b=2)], "Done."])
    chat = Agent(mock, tools=[slow, add], limits=Limits(max_duration_secs=0.5, max_turns=1)).chat()
    assert (await chat.send("Go.")).status == "duration_limit_reached"
    assert [result.get("outcome", "ok") for result in chat.history[-1]["content"]] == ["unknown", "ok"]
    assert (await chat.send("Well?")).ok


@pytest.mark.parametrize(
    "turn",
    [
        Mock.call("nope"),
        Mock.call("add", a=1),
        MockCall("add", "{"),
        [Mock.call("add", a=1, b=2), Mock.call("nope")],
        [Mock.call("nope")] * 5,
    ],
)
async def test_a_model_that_repeats_a_failing_call_is_stopped_early(turn, add):
    result = await Agent(Mock([turn] * 10), tools=[add]).run("Go.")
    assert (result.status, "same failing call" in result.reason) == ("failed", True)
    assert result.turns in (3, 4)


async def test_the_same_failure_after_new_work_is_not_a_loop(add):
    turns = [call for n in range(4) for call in (Mock.call("add", a=1), Mock.call("add", a=n, b=0))]
    assert (await Agent(Mock([*turns, "Done."]), tools=[add]).run("Go.")).ok


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"limits": {"max_cost_usd": -1}}, "max_cost_usd"),
        ({"limits": {"max_cost": 1}}, "Did you mean 'max_cost_usd'"),
        ({"limits": {"on_limit_reached": {"save_progress": False}}}, "cannot be turned off"),
        ({"token_budget": 5}, "limits.max_tokens"),
        ({"max_turn": 5}, "Did you mean 'max_turns'"),
        ({"depth_limit": 11}, "depth_limit"),
    ],
)
def test_a_limit_that_would_not_hold_is_refused(settings, words):
    with pytest.raises(SetupError, match=words):
        Agent("mock", **settings)


@pytest.mark.parametrize("settings", [{"max_turns": None}, {"limits": {"max_turns": None}}])
async def test_none_is_no_limit_on_turns(settings, add):
    script = Mock([*(Mock.call("add", a=n, b=1) for n in range(260)), "Done."])
    assert (await Agent(script, tools=[add], **settings).run("Add.")).turns == 261


@pytest.mark.parametrize(("written", "turns"), [("", 10), ("null", 13)])
async def test_in_a_file_null_is_no_limit_and_a_blank_is_the_default(written, turns, tmp_path, add):
    (file := tmp_path / "agent.yaml").write_text(f"max_turns: {written}\n")
    script = Mock([*(Mock.call("add", a=n, b=1) for n in range(12)), "Done."])
    assert (await Agent.from_file(file, model=script, tools=[add]).run("Add.")).turns == turns


def test_none_is_refused_where_there_must_be_a_number():
    with pytest.raises(SetupError, match="network.retries: needs a number"):
        Agent("mock", network={"retries": None})


@pytest.mark.parametrize(
    ("limit", "status"),
    [
        ("max_turns", "max_turns_reached"),
        ("max_requests", "max_turns_reached"),
        ("max_tokens", "token_budget_exceeded"),
        ("max_duration_secs", "duration_limit_reached"),
    ],
)
async def test_a_limit_of_zero_allows_nothing(limit, status):
    model = Mock(["Hi."])
    assert ((await Agent(model, limits={limit: 0}).run("Go.")).status, model.requests) == (status, [])
