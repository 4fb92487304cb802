"""What a judge's model is sent, and what a failing check tells the model and the log."""

import json
import logging

import pytest

from checkrein import Agent, Check, Judge, Mock, ToolError
from tests.support.wire import PROVIDERS, agent_on, objects, says

CAPS = ("max_tokens", "max_output_tokens", "maxOutputTokens")


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_a_judge_is_sent_no_temperature_and_has_room_to_reason_on_an_unknown_model(provider, server):
    def reasons_first(body):
        cap = next((item[key] for item in objects(body) for key in CAPS if key in item), None)
        cut_off = cap is not None and cap < 3000
        return says(provider, "" if cut_off else "PASS", thinking="Hm.", cut_off=cut_off)

    server.play(says(provider, "Hi."), reasons_first)
    result = await agent_on(server, f"{provider}/new", guardrails=[Judge("Good?", on_failure="fail")]).run("Go.")
    assert result.ok
    assert "temperature" not in json.dumps(server.bodies)


@pytest.mark.parametrize(
    ("error", "told", "logged"),
    [(KeyError("12 Other Street"), "The check raised KeyError.", True), (ToolError("Too vague."), "Too vague.", False)],
)
async def test_a_checks_exception_goes_to_the_log_and_only_its_type_to_the_model(error, told, logged, caplog):
    def check(text):
        if text == "One.":
            raise error

    mock = Mock(["One.", "Two."])
    result = await Agent(mock, guardrails=[Check(check)]).run("Go.")
    assert told in mock.requests[1].messages[-1].text
    assert "Other Street" not in mock.requests[1].messages[-1].text + result.to_json()
    errors = [record.name for record in caplog.records if record.levelno == logging.ERROR]
    assert errors == ["checkrein"] * logged
    assert ("Traceback" in caplog.text and "Other Street" in caplog.text) == logged
