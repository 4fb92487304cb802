"""The steps that every call passes."""

import asyncio
import threading

import pytest

from checkrein import Agent, Mock, ToolStarted, tool
from tests.support.calling import finished


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (Mock.call("ad", a=1, b=2), "no tool named 'ad'. Did you mean 'add'?"),
        (Mock.call("add", a=1), '"b" is a required property'),
        (Mock.call("add", a="1", b=2), 'a: "1" is not of type "integer"'),
        (Mock.call("add", a=True, b=2), "a: true is not"),
        (Mock.call("add", a=1.5, b=2), "a: 1.5 is not"),
        (Mock.call("add", a=1, b=2, c=3), "'c' was unexpected"),
    ],
)
async def test_a_wrong_call_is_not_made_and_the_model_is_told_why(call, words, add):
    mock = Mock([call, Mock.call("add", a=1.0, b=2), "3"])
    result = await Agent(mock, tools=[add]).run("Add.")
    assert words in mock.requests[1].messages[-1].text
    assert repr(add.calls) == "[(1, 2)]"
    assert len([event for event in result.events if isinstance(event, ToolStarted)]) == 1


async def test_tool_choice_none_holds_even_if_the_model_ignores_it(add):
    await Agent(Mock([Mock.call("add", a=1, b=2), "3"]), tools=[add], tool_choice="none").run("Add.")
    assert add.calls == []


async def test_the_calls_of_a_turn_run_at_once_and_come_back_in_call_order():
    barrier = threading.Barrier(41)

    def blocking(n: int) -> int:
        barrier.wait(20)
        return n

    async def waiting() -> str:
        await asyncio.to_thread(barrier.wait, 20)
        await asyncio.sleep(0.05)
        return "slow"

    mock = Mock([[Mock.call("waiting"), *(Mock.call("blocking", n=n) for n in range(40))], "Done."])
    await Agent(mock, tools=[blocking, waiting]).run("Go.")
    assert [result.text for result in mock.requests[1].messages[-1].tool_results] == ["slow", *map(str, range(40))]


@pytest.mark.parametrize(
    ("idempotent", "outcomes"), [(False, ["unknown", "not_run", "unknown"]), (True, ["unknown"] * 3)]
)
async def test_a_call_that_timed_out_is_repeated_only_if_declared_idempotent(idempotent, outcomes):
    async def charge(amount: int) -> None:
        await asyncio.Event().wait()

    mock = Mock([*(Mock.call("charge", amount=amount) for amount in (5, 5, 6)), "Unsure."])
    result = await Agent(mock, tools=[tool(charge, timeout=0.02, idempotent=idempotent)]).run("Charge.")
    assert [event.outcome for event in finished(result)] == outcomes
    assert "outcome is unknown" in mock.requests[1].messages[-1].text


async def test_a_long_result_is_cut_for_the_model_and_whole_for_the_caller():
    def dump() -> str:
        return "x" * 1_000_000

    mock = Mock([Mock.call("dump"), "Done."])
    result = await Agent(mock, tools=[dump]).run("Go.")
    shown = mock.requests[1].messages[-1].text
    assert shown.count("x") in range(50_000, 50_005)
    assert "first 50,000 of 1,000,000 characters" in shown
    assert len(finished(result)[0].text) == 1_000_000
