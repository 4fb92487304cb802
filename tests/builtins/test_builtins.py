"""The built-ins that act on the run."""

import json

import pytest

from checkrein import Agent, Emitted, Logged, Mock, SetupError
from tests.support.calling import make_calls


async def test_exactly_the_named_built_ins_are_offered():
    offered = await Agent("mock", tools=["nika:read", "GREP", "read"]).offered_tools()
    assert [tool.name for tool in offered] == ["read", "grep"]


@pytest.mark.parametrize(
    ("name", "words"),
    [("nika_glob", "Did you mean 'glob'"), ("builtin", "The built-ins are"), ("nika:run", "workflow engine")],
)
def test_a_wrong_name_grants_nothing(name, words):
    with pytest.raises(SetupError, match=words):
        Agent("mock", tools=[name])


async def test_log_and_emit_become_events(caplog):
    calls = [
        Mock.call("log", level="WARNING", message="Low\nstock."),
        Mock.call("log", level="loud", message="No."),
        Mock.call("emit", name="sold", payload={"n": 1}),
        Mock.call("emit", name="sold", payload=1, payload_json="[2]"),
        Mock.call("emit", name="sold", payload_json="{"),
    ]
    events = (await Agent(Mock([calls, "Done."]), tools=["log", "emit"]).run("Go.")).events
    assert [(event.level, event.message) for event in events if isinstance(event, Logged)] == [("warn", "Low\nstock.")]
    assert [event.payload for event in events if isinstance(event, Emitted)] == [{"n": 1}, [2]]
    assert caplog.messages == [r"'Low\nstock.'"]


@pytest.mark.parametrize(
    ("duration", "words"), [("0m 0.01s5ms", "Slept for 0.015 s"), ("5m1s", "longest wait"), ("5", "its unit")]
)
async def test_sleep_reads_a_duration(duration, words):
    (result,) = await make_calls(["sleep"], Mock.call("sleep", duration=duration))
    assert words in result.text


async def test_a_false_assertion_stops_the_run_even_beside_complete():
    false = [Mock.call("assert", condition=False, message="No stock."), Mock.call("complete", result="Sold.")]
    mock = Mock([Mock.call("assert", condition=True), Mock.call("assert", condition="false"), false])
    result = await Agent(mock, tools=["assert"], completion="explicit").run("Go.")
    assert (result.status, result.reason, result.turns) == ("failed", "An assertion failed: No stock.", 3)


@pytest.mark.parametrize(("typed", "response"), [("blue", "blue"), ("", "red"), (None, None)])
async def test_prompt_asks_the_person_and_never_answers_for_them(typed, response):
    asked = []
    call = Mock.call("prompt", message="Colour?", default="red")
    (result,) = await make_calls(["prompt"], call, on_prompt=lambda question: asked.append(question.message) or typed)
    assert (asked, json.loads(result.text)["response"] if result.outcome == "ok" else None) == (["Colour?"], response)
