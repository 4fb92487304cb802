"""Typed answers through the provider's own JSON Schema output."""

import pytest
from pydantic import BaseModel, Field

from checkrein import Agent, Mock, ReplayMismatch, SetupError, TextDelta
from tests.support.vendor_types import check_request
from tests.support.wire import DIALECTS, agent_on, objects, says, tools_in


class Line(BaseModel):
    item: str
    count: int = Field(ge=1)


class Order(BaseModel):
    lines: list[Line]
    note: str | None = None


class Tree(BaseModel):
    children: list[Tree]


GOOD, BAD = (f'{{"lines": [{{"item": "tea", "count": {count}}}]}}' for count in (2, 0))
ORDER = Order(lines=[Line(item="tea", count=2)])


def format_in(body):
    return (
        body.get("output_config", body.get("text", {})).get("format")
        or body.get("response_format", {}).get("json_schema")
        or {"schema": body["generationConfig"]["responseJsonSchema"]}
    )


@pytest.mark.parametrize("provider", [*DIALECTS, "openrouter"])
async def test_the_schema_is_sent_natively_and_a_wrong_answer_is_sent_back(provider, server, add):
    server.play(says(provider, calls=[("a", "add", {"a": 1, "b": 1})]), says(provider, BAD), says(provider, GOOD))
    agent = agent_on(server, provider, tools=[add], output=Order, output_mode="native")
    events = [event async for event in agent.stream("Go.")]
    assert (events[-1].result.output, events[-1].result.retry_count) == (ORDER, 1)
    assert [event.text for event in events if isinstance(event, TextDelta)] == [GOOD.replace(" ", "")]
    for body in server.bodies:
        check_request(provider, body)
        assert tools_in(body).keys() == {"add"}
        assert format_in(body)["schema"]["properties"].keys() == {"lines", "note"}


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
async def test_objects_are_closed_and_bounds_move_into_descriptions(provider, server):
    server.play(says(provider, GOOD))
    await agent_on(server, provider, output=Order, output_mode="native", reasoning_effort="low").run("Go.")
    schema = format_in(server.bodies[0])["schema"]
    assert [it["additionalProperties"] for it in objects(schema) if "properties" in it] == [False, False]
    assert {"type": "integer", "description": '{"minimum":1}'} in objects(schema)
    assert schema["required"] == (["lines", "note"] if provider == "openai" else ["lines"])
    assert any(it.get("effort") == "low" for it in objects(server.bodies[0]))


@pytest.mark.parametrize(
    ("output", "reply", "value", "strict"),
    [
        (list[int], '{"result": [1]}', [1], True),
        (Tree, '{"result": {"children": []}}', Tree(children=[]), True),
        (dict[str, int], '{"a": 1}', {"a": 1}, False),
        ({"properties": {"a": {"type": "string"}}}, "{}", {}, False),
    ],
)
async def test_strict_mode_is_used_only_where_it_shuts_out_no_answer(output, reply, value, strict, server):
    server.play(says("openai", reply))
    assert (await agent_on(server, "openai", output=output, output_mode="native").run("Go.")).output == value
    assert (format_in(server.bodies[0])["strict"], format_in(server.bodies[0])["schema"]["type"]) == (strict, "object")


async def test_a_local_model_is_shown_the_schema(server):
    server.play(says("ollama", GOOD))
    await agent_on(server, "ollama", output=Order, output_mode="native").run("Go.")
    assert '"count"' in server.bodies[0]["messages"][0]["content"]


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("deepseek", {}),
        ("anthropic/claude-sonnet-4-0", {}),
        *((model, {"tools": ["log"]}) for model in ("groq", "ollama/m", "gemini/gemini-2.5-pro")),
        *(("anthropic", {"output": output}) for output in (Tree, dict[str, int])),
        ("openai", {"output": None}),
        ("openai", {"completion": "explicit"}),
    ],
)
def test_native_output_is_refused_where_it_cannot_work(model, settings):
    with pytest.raises(SetupError, match="output_mode"):
        Agent(model, output_mode="native", **{"output": Order} | settings)


async def test_a_native_answer_is_read_again_from_the_journal_and_replayed(tmp_path):
    agent = Agent(Mock(['{"result": [1]}']), output=list[int], output_mode="native", journal=tmp_path / "runs.db")
    await agent.run("Go.", run_id="r")
    agent.export("r", path := tmp_path / "run.json")
    assert (await agent.resume("r")).output == (await agent.replay(path)).output == [1]
    with pytest.raises(ReplayMismatch, match="number"):
        await agent.replace(output=list[float]).replay(path)


async def test_a_spawned_agent_answers_in_plain_text(server):
    spawn = says("openai", calls=[("a", "spawn_agent", {"prompt": "Help.", "task_id": "t"})])
    server.play(spawn, says("openai", "Tea."), says("openai", GOOD))
    result = await agent_on(server, "openai", tools=["spawn_agent"], output=Order, output_mode="native").run("Go.")
    assert (result.output, ["text" in body for body in server.bodies]) == (ORDER, [True, False, True])
