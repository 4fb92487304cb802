"""A tool call that a server leaves in the text is never taken for the answer."""

import json

import pytest
from pydantic import BaseModel

from checkrein import Agent, Mock

CALL = '{"name": "add", "arguments": {"a": 1, "b": 2}}'


class Person(BaseModel):
    name: str


class Step(BaseModel):
    name: str
    arguments: dict[str, int]


class Choice(BaseModel):
    action: str


@pytest.mark.parametrize(
    "text",
    [
        'add{"a": 1, "b": 2}',
        'add\n{"a": 1, "b": {"c": 2}}',
        'functions.add:0{"a": 1, "b": 2}functions.add:1{"a": 3, "b": 4}',
        "call:add{a:1,b:2}",
        'add{"a": "if (x) {y} else {z}"}',
        "add()",
        "<add>\n<a>1</a>\n<b>2</b>\n</add>",
        '<add a="1" b="2"/>',
        f"<response>\n{CALL}\n</response>",
        f"```xml\n<response>{CALL}</response>\n<response>{CALL}</response>\n```",
        'Action: add\nAction Input: {"a": 1, "b": 2}',
        'Thought: I must sum them.\nAction: add\nAction Input: {"a": 1, "b": 2}\nObservation: 4',
        '{"add": {"a": 1, "b": 2}}',
    ],
)
async def test_a_call_in_any_form_goes_back_to_the_model(text, add):
    model = Mock([text, Mock.call("add", a=1, b=2), "3"])
    assert ((await Agent(model, tools=[add]).run("Add.")).output, add.calls) == ("3", [(1, 2)])
    assert "call of add as text" in model.requests[1].messages[-1].text


@pytest.mark.parametrize(
    "text",
    [
        "add {1, 2} to the set {3}",
        'add {"a": 1, "b": 2} gives {"sum": 3}',
        "<add> is the tag for a sum.",
        "<add>1</add> is how the file writes it.",
        f"<code>{CALL}</code> is how to call it.",
        '<response>{"sum": 3}</response>',
        "Action: add the two numbers.",
        "ReAct looks like this:\nAction: add\nAction Input: {}",
        '{"add": {"purpose": "Sums two numbers."}}',
        '{"add": 3}',
    ],
)
async def test_an_answer_that_mentions_a_tool_stays_an_answer(text, add):
    assert (await Agent(Mock([text]), tools=[add]).run("Explain.")).output == text


@pytest.mark.parametrize("text", [CALL, '{"name": "submit_result", "arguments": {"name": "Ada"}}'])
async def test_a_call_is_not_a_typed_answer_just_because_both_have_a_name(text, add):
    result = await Agent(Mock([text, '{"name": "Ada"}']), tools=[add], output=Person).run("Who?")
    assert result.output == Person(name="Ada")


@pytest.mark.parametrize(
    ("output", "text"),
    [(Person, '{"name": "add"}'), (Step, CALL), (list[Step], f"[{CALL}]"), (Choice, '{"action": "add"}')],
)
async def test_an_output_type_that_declares_the_fields_of_a_call_is_an_answer(output, text, add):
    result = await Agent(Mock([text]), tools=[add], output=output).run("Plan.")
    assert (result.ok, json.loads(result.text)) == (True, json.loads(text))
