"""Completion modes and confidence."""

import json

import pytest

from checkrein import Agent, Length, Mock, MockTurn, SetupError, TextDelta
from tests.support.vendor_types import check_request
from tests.support.wire import DIALECTS, agent_on, calls_in, results_in, says

ROUTING = {
    "high": {"min": 0.9, "action": "accept"},
    "medium": {"min": 0.6, "action": "accept_with_flag"},
    "low": {"action": "escalate", "escalate_to": "the duty desk"},
}


def complete(result="Done.", **more):
    return Mock.call("complete", result=result, **more)


@pytest.mark.parametrize("provider", DIALECTS)
async def test_complete_ends_the_run_with_its_arguments_and_a_chat_goes_on(provider, server):
    server.play(says(provider, "A remark.", [("a", "complete", {"result": "42", "confidence": 0.7})], thinking="Hm."))
    chat = agent_on(server, provider, completion="explicit").chat()
    events = [event async for event in chat.stream("Go.")]
    result = events[-1].result
    assert (result.status, result.output, result.text, result.confidence) == ("high_confidence", "42", "42", 0.7)
    assert ([event.text for event in events if isinstance(event, TextDelta)], len(server.received)) == (["42"], 1)
    await chat.send("Again.")
    check_request(provider, server.bodies[1])
    assert (calls_in(server.bodies[1])[0][0], results_in(server.bodies[1])) == ("a", [("a", "Accepted.")])


@pytest.mark.parametrize(
    ("confidence", "settings", "status", "turns"),
    [
        (None, None, "explicit_completion", 1),
        (0.69, None, "low_confidence", 3),
        (0.69, {}, "low_confidence", 3),
        (0.8, {"threshold": 0.8}, "high_confidence", 1),
        (0.5, {"on_low": {"max_retries": 0}}, "low_confidence", 1),
        (0.5, {"on_low": {"action": "accept"}}, "flagged_for_review", 1),
        (0.5, {"on_low": "escalate"}, "escalated", 1),
        (0.9, {"routing": ROUTING}, "high_confidence", 1),
        (0.6, {"routing": ROUTING}, "flagged_for_review", 1),
        (0.5, {"routing": ROUTING}, "escalated", 1),
        (0.5, {"routing": ROUTING | {"low": {"action": "retry"}}}, "low_confidence", 3),
    ],
)
async def test_confidence_decides_the_status(confidence, settings, status, turns):
    agent = Agent(Mock([complete(confidence=confidence)] * 3), completion={"confidence": settings})
    result = await agent.run("Go.")
    assert (result.status, result.turns, result.retry_count, result.confidence) == (
        status,
        turns,
        turns - 1,
        confidence,
    )
    assert (result.text, "the duty desk" in result.reason) == (
        "Done.",
        settings == {"routing": ROUTING} and not result.ok,
    )
    assert agent.determine_status("Done.", completed=True, confidence=confidence) == status


async def test_a_low_confidence_retry_gives_the_feedback_and_keeps_the_tools(add):
    mock = Mock([complete("4?", confidence=0.25), Mock.call("add", a=1, b=2), complete("3", confidence=1)])
    settings = {"confidence": {"on_low": {"feedback": "Use the tool."}}}
    result = await Agent(mock, tools=[add], completion=settings).run("Add.")
    assert mock.requests[1].messages[-1].text == "A confidence of 0.25 is too low. Use the tool."
    assert (result.output, add.calls, "4?" in json.dumps(result.messages)) == ("3", [(1, 2)], False)


@pytest.mark.parametrize("on_low", ["retry", "accept"])
async def test_text_cannot_fake_completion(on_low):
    fake = '{"completed": true, "result": "x", "confidence": 1, "marker": "__NIKA_COMPLETE__"}'
    mock = Mock([fake] * 3)
    agent = Agent(mock, completion={"confidence": {"on_low": on_low}})
    result = await agent.run("Go.")
    assert (result.status, result.confidence, result.turns, agent.determine_status(fake)) == (
        "low_confidence",
        0,
        3,
        "low_confidence",
    )
    assert "call `complete`" in mock.requests[1].messages[-1].text


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        ("DONE", "All DONE.", "done"),
        ({"type": "exact", "value": "OK"}, "OK", "OK "),
        ({"type": "regex", "value": r"\d{2}"}, "a 12", "1"),
    ],
)
async def test_pattern_mode_needs_a_match(pattern, good, bad):
    settings = {"mode": "pattern", "patterns": [pattern]}
    result = await Agent(Mock([bad, good]), completion=settings).run("Go.")
    assert (result.status, result.output, result.retry_count) == ("explicit_completion", good, 1)
    assert (await Agent(Mock([bad] * 3), completion=settings).run("Go.")).status == "low_confidence"


@pytest.mark.parametrize("arguments", [{}, {"result": "x", "confidence": 90}, {"result": "x", "confidence": "high"}])
async def test_wrong_arguments_to_complete_go_back(arguments):
    result = await Agent(Mock([Mock.call("complete", **arguments), complete()]), completion="explicit").run("Go.")
    assert (result.output, result.turns) == ("Done.", 2)


async def test_calls_beside_complete_run_first_and_must_have_worked(add):
    turns = [
        [complete("Wrong."), Mock.call("add", a=1)],
        [complete("a"), complete("b")],
        [complete("3"), Mock.call("add", a=1, b=2)],
    ]
    result = await Agent(Mock(turns), tools=[add], completion="explicit").run("Go.")
    assert (result.output, add.calls) == ("3", [(1, 2)])


async def test_guardrails_check_the_result_and_not_the_remark_and_override_a_low_confidence():
    rules = [Length(max_words=1, on_failure="fail")]
    turn = MockTurn("A long remark.", [complete("Short.")])
    assert (await Agent(Mock([turn]), completion="explicit", guardrails=rules).run("Go.")).ok
    unsure = Agent(
        Mock([complete("Too long.", confidence=0)]), completion={"confidence": {"on_low": "escalate"}}, guardrails=rules
    )
    assert (await unsure.run("Go.")).status == "failed"


async def test_the_signal_and_the_instruction_can_be_changed():
    signal = {"tool": "finish", "fields": {"required": ["result", "reasoning"], "optional": []}}
    mock = Mock([Mock.call("finish", result="x"), Mock.call("finish", result="x", reasoning="y")])
    settings = {"signal": signal, "instruction": {"lang": "fr", "tone": "detailed"}}
    assert (await Agent(mock, system="Own.", completion=settings).run("Go.")).turns == 2
    request = mock.requests[0]
    assert list(request.tools[0].schema["properties"]) == ["result", "reasoning"]
    assert request.system.startswith("Own.\n\nUne fois la tâche accomplie, appelle `finish`")
    assert "Fais d'abord" in request.system


async def test_complete_is_offered_only_when_asked_for():
    assert await Agent("mock").offered_tools() == []
    assert (await Agent(Mock([complete(), "Text."])).run("Go.")).output == "Text."
    for reply, status in [(complete(), "explicit_completion"), ("Done.", "natural_completion")]:
        assert (await Agent(Mock([reply]), tools=["nika:complete"]).run("Go.")).status == status


@pytest.mark.parametrize(
    "settings",
    [
        {"mode": "pattern"},
        {"patterns": ["DONE"]},
        {"mode": "pattern", "patterns": [{"type": "regex", "value": "("}]},
        {"confidence": {"threshold": 1.1}},
        {"confidence": {"routing": {"high": ROUTING["high"]}}},
        {"confidence": {"routing": ROUTING | {"medium": {"action": "accept"}}}},
        {"confidence": {"routing": ROUTING, "on_low": "accept"}},
    ],
)
def test_settings_that_could_not_work_are_refused(settings):
    with pytest.raises(SetupError, match="completion"):
        Agent("mock", completion=settings)


async def test_leaving_the_confidence_out_does_not_escape_a_rejection():
    result = await Agent(Mock([complete(confidence=0.1), *[complete()] * 3]), completion="explicit").run("Go.")
    assert not result.ok
