"""The steps that every call passes."""

import asyncio
import threading
from datetime import date
from decimal import Decimal

import pytest

from checkrein import Agent, Mock, MockCall, MockTurn, ToolStarted, tool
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
    ("idempotent", "outcomes"), [(False, ["unknown", "not_run", "not_run"]), (True, ["unknown"] * 3)]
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


def payer(paid):
    async def pay(order: str, amount: Decimal, day: date = date(2027, 1, 5), note: str = "") -> None:
        paid.append(amount)
        raise TimeoutError

    return pay


@pytest.mark.parametrize("again", [{"amount": "50.00"}, {"note": "Refund."}, {"order": "8"}])
async def test_after_an_unknown_outcome_any_call_of_that_tool_needs_a_person(again, add):
    first, paid, asked = {"order": "7", "amount": 50}, [], []
    script = Mock([Mock.call("pay", **first), [Mock.call("pay", **first | again), Mock.call("add", a=1, b=2)], "Hm."])
    await Agent(script, tools=[payer(paid), add], on_approval=asked.append).run("Pay.")
    assert (paid, [request.name for request in asked], add.calls) == ([50], ["pay"], [(1, 2)])


@pytest.mark.parametrize(
    ("again", "is_made"),
    [({"amount": "50.00"}, False), ({"amount": "5e1", "day": "2027-01-05"}, False), ({"order": "8"}, True)],
)
@pytest.mark.parametrize("exported", [False, True])
async def test_in_a_later_send_only_a_call_with_equal_validated_arguments_does(again, is_made, exported):
    first, paid = {"order": "7", "amount": 50}, []
    agent = Agent(
        Mock([Mock.call("pay", **first), "Hm.", Mock.call("pay", **first | again), "Hm."]), tools=[payer(paid)]
    )
    await (chat := agent.chat()).send("Pay.")
    await (agent.chat(chat.history) if exported else chat).send("Again.")
    assert len(paid) == 1 + is_made


CUT_OFF = MockTurn(calls=[MockCall("add", '{"a": 1, "b": 2')], finish="length")


@pytest.mark.parametrize(
    ("second", "status", "calls"),
    [(Mock.call("add", a=1, b=23), "natural_completion", [(1, 23)]), (CUT_OFF, "truncated", [])],
)
async def test_a_call_that_is_cut_off_goes_back_once_and_never_runs(second, status, calls, add):
    model = Mock([CUT_OFF, second, "24"])
    assert ((await Agent(model, tools=[add]).run("Add.")).status, add.calls) == (status, calls)
    assert "cut off" in model.requests[1].messages[-1].text


@pytest.mark.parametrize(
    "text",
    [
        '{"name": "add", "arguments": {"a": 1, "b": 2}}',
        '```json\n[{"name": "add", "parameters": {"a": 1, "b": 2}}]\n```',
        '{"type": "function", "function": {"name": "add", "arguments": "{}"}}',
        '{"name": "add", "arguments": {"a": 1, "b": }',
        '<tool_call>\n{"name": "add", "arguments": {"a": 1, "b": 2}}\n</tool_call>',
        '[TOOL_CALLS]add[ARGS]{"a": 1, "b": 2}',
        "<function=add><parameter=a>1</parameter></function>",
        '<|python_tag|>{"name": "add", "parameters": {}}',
        "[add(a=1, b=2)]",
    ],
)
async def test_a_call_written_as_text_goes_back_and_is_never_the_answer(text, add):
    model = Mock([text] * 3)
    result = await Agent(model, tools=[add]).run("Add.")
    assert (result.status, add.calls) == ("failed", [])
    assert "call of add as text" in model.requests[1].messages[-1].text


@pytest.mark.parametrize(
    "text",
    [
        'Send {"name": "add", "arguments": {}} to call it.',
        '{"name": "subtract", "arguments": {}}',
        '{"name": "add", "meaning": "to sum"}',
        "add(a=1, b=2) would give 3.",
        "<b>add</b> sums two numbers.",
    ],
)
async def test_an_answer_that_only_speaks_of_a_tool_is_an_answer(text, add):
    assert (await Agent(Mock([text]), tools=[add]).run("Explain.")).output == text
