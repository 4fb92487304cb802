"""Agents as tools."""

import asyncio
import json

import pytest

from checkrein import MCP, Agent, Length, Limits, Media, Mock, MockTurn, SubAgentEvent, TextDelta, Usage, tool
from tests.support.calling import finished, make_calls
from tests.support.wire import agent_on, says

SPAWN = Mock.call("spawn_agent", task_id="dig", prompt="Dig.")


def camera() -> Media:
    return Media(b"pixels", "image/png")


async def test_a_child_answers_its_parent_and_hands_up_its_cost_and_media(server):
    server.play(says("ollama", calls=[("a", "camera", {})]), says("ollama", "A cat."))
    child = agent_on(
        server, tools=[camera], name="photographer", description="Takes photos.", price={"input": 1, "output": 1}
    )
    mock = Mock(
        [
            MockTurn(calls=[Mock.call("photographer", prompt="Shoot.")], usage=Usage(1, 1)),
            MockTurn("Done.", usage=Usage(1, 1)),
        ]
    )
    events = [event async for event in Agent(mock, tools=[child]).stream("Go.", run_id="top")]
    result = events[-1].result
    assert json.loads(finished(result)[0].text) == {
        "status": "natural_completion",
        "result": "A cat.",
        "depth": 2,
        "turns": 2,
        "total_tokens": 50,
    }
    assert (result.turns, result.usage.total_tokens, result.cost_usd, result.media) == (
        2,
        54,
        pytest.approx(50e-6),
        [camera()],
    )
    assert {event.run_id for event in events if isinstance(event, SubAgentEvent)} == {"top/call_1"}
    assert [event.text for event in events if isinstance(event, TextDelta)] == ["Done."]
    assert mock.requests[0].tools[0].description == "Takes photos."


@pytest.mark.parametrize(
    ("reply", "status"), [(MockTurn("Half", finish="length"), "truncated"), (Mock.error(400), "failed")]
)
async def test_a_child_that_fails_is_reported_as_failed(reply, status):
    (result,) = await make_calls([tool(Agent(Mock([reply])), name="helper")], Mock.call("helper", prompt="Go."))
    assert (result.outcome, json.loads(result.text)["status"], "Half" in result.text) == ("error", status, False)


async def test_a_spawned_child_inherits_tools_sessions_skills_and_guardrails(scripted, tmp_path):
    (tmp_path / "style.md").write_text("Be terse.")
    mcp = scripted()
    spawn = Mock.call("spawn_agent", prompt="Dig.", context="Background.")
    mock = Mock([spawn, Mock.call("echo"), "Far too long.", "Dug.", Mock.call("complete", result="Done.")])
    settings = {"skills": [tmp_path / "style.md"], "guardrails": [Length(max_words=1)], "completion": "explicit"}
    result = await Agent(mock, tools=["spawn_agent", MCP(mcp.command, allow="echo")], **settings).run("Private task.")
    child = mock.requests[1]
    assert (result.output, json.loads(finished(result)[0].text)["result"]) == ("Done.", "Dug.")
    assert (child.system, [message.text for message in child.messages]) == (
        "# Skill: style\n\nBe terse.",
        ["Background.\n\nDig."],
    )
    assert ([offered.name for offered in child.tools], len(mcp.logged("pid"))) == (["spawn_agent", "echo"], 1)


@pytest.mark.parametrize("depth_limit", [1, 2, 3])
async def test_depth_limit_counts_the_levels(depth_limit):
    def dig(request):
        return SPAWN if request.tools and len(request.messages) == 1 else request.messages[-1].text

    result = await Agent(Mock([dig] * 9), tools=["spawn_agent"], depth_limit=depth_limit).run("Dig.")
    assert result.output.replace("\\", "").count('"depth"') == depth_limit - 1
    assert (f'"depth":{depth_limit}' in result.output.replace("\\", "")) == (depth_limit > 1)


async def test_a_child_spends_its_parents_tokens_and_cannot_raise_its_own_turns(add):
    def adding(request):
        return MockTurn(calls=[Mock.call("add", a=len(request.messages), b=0)], usage=Usage(90, 10))

    spawn = MockTurn(calls=[Mock.call("spawn_agent", prompt="Dig.", max_turns=100)], usage=Usage(90, 10))
    for settings, requests in [({"limits": Limits(max_tokens=300)}, 3), ({"max_turns": 1}, 2)]:
        mock = Mock([spawn, *[adding] * 20])
        assert not (await Agent(mock, tools=["spawn_agent", add], **settings).run("Go.")).ok
        assert len(mock.requests) == requests


async def test_a_child_asks_through_its_parent(add):
    child = Agent(Mock([Mock.call("add", a=1, b=2), "Denied."]), tools=[tool(add, ask=True)])
    asked = []
    await make_calls([child], Mock.call("agent", prompt="Add."), on_approval=lambda request: asked.append(request.name))
    assert (asked, add.calls) == (["add"], [])


async def test_a_second_child_cannot_repeat_what_the_first_may_have_done():
    charges = []

    async def charge() -> None:
        charges.append(1)
        await asyncio.Event().wait()

    child = Agent(Mock([Mock.call("charge"), "Unsure."] * 2), tools=[tool(charge, timeout=0.01)])
    await make_calls([child], Mock.call("agent", prompt="Charge."), Mock.call("agent", prompt="Charge again."))
    assert charges == [1]


async def test_stopping_the_parent_stops_the_child():
    child = Agent(Mock([MockTurn("Slow.", delay=60)]))
    result = await Agent(
        Mock([Mock.call("agent", prompt="Go.")]), tools=[child], limits=Limits(max_duration_secs=0.1)
    ).run("Go.")
    ends = [event.innermost.status for event in result.events if hasattr(event.innermost, "status")]
    assert (ends, asyncio.all_tasks()) == (["cancelled", "duration_limit_reached"], {asyncio.current_task()})


async def test_a_child_that_failed_after_acting_is_not_simply_run_again(add):
    child = Agent(Mock([Mock.call("add", a=1, b=2), Mock.error(400)] * 2), tools=[add])
    first, second = await make_calls([child], *[Mock.call("agent", prompt="Add.")] * 2)
    assert (json.loads(first.text)["calls_already_made"], second.outcome, add.calls) == (
        {"add": 1},
        "not_run",
        [(1, 2)],
    )


async def test_a_childs_unknown_call_is_remembered_in_the_next_send_whatever_defaults_it_spells_out():
    charges = []

    async def charge(currency: str = "USD") -> None:
        charges.append(currency)
        await asyncio.Event().wait()

    child = Agent(
        Mock([Mock.call("charge"), "Unsure.", Mock.call("charge", currency="USD"), "Held."]),
        tools=[tool(charge, timeout=0.01)],
    )
    chat = Agent(Mock([Mock.call("agent", prompt="Charge."), "Done."] * 2), tools=[child]).chat()
    assert [(await chat.send("Go.")).ok for _ in range(2)] == [True, True]
    assert charges == ["USD"]
