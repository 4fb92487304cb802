"""`when`, `ends_run` and `input`."""

import asyncio

import pytest
from pydantic import BaseModel, Field, computed_field, field_validator

from checkrein import Agent, Length, Mock, SetupError, TextDelta, ToolError, tool
from tests.support.calling import finished
from tests.support.wire import DIALECTS, agent_on, says


class Order(BaseModel):
    number: int
    note: str = "none"

    @field_validator("number")
    @classmethod
    def exists(cls, number):
        if number > 100:
            raise ValueError("there is no such order")
        return number


def find(number: int) -> Order:
    if not number:
        raise ToolError("Give a number.")
    return Order(number=number)


@pytest.mark.parametrize("given", [find, "glob", Agent("mock", name="clerk")], ids=["function", "built-in", "agent"])
async def test_a_tool_is_offered_only_to_the_runs_that_it_is_for(given):
    agent = Agent(
        Mock([lambda request: str(len(request.tools))]), tools=[tool(given, when=lambda run: run.context["pro"])]
    )
    results = await asyncio.gather(*(agent.run("Go.", context={"pro": pro}) for pro in (True, False)))
    assert [result.output for result in results] == ["1", "0"]


async def test_a_call_of_a_tool_that_is_not_for_this_run_is_not_made():
    agent = Agent(Mock([Mock.call("find", number=1), "No."]), tools=[tool(find, when=lambda run: False)])
    assert finished(await agent.run("Go."))[0].outcome == "not_run"


async def test_a_tool_ends_the_run_with_its_result_once_it_succeeds(journal, tmp_path):
    script = Mock([Mock.call("find", number=0), Mock.call("find", number=7)])
    agent = Agent(script, tools=[tool(find, ends_run=True)], output=Order, journal=journal)
    events = [event async for event in agent.stream("Go.", run_id="r")]
    assert (events[-1].result.output, events[-1].result.turns) == (Order(number=7), 2)
    assert [event.text for event in events if isinstance(event, TextDelta)] == ['{"number":7,"note":"none"}']
    await agent.journal.export("r", tmp_path / "run.json")
    assert (await agent.resume("r")).output == (await agent.replay(tmp_path / "run.json")).output == Order(number=7)


async def test_such_a_result_must_pass_the_guardrails():
    script = Mock([Mock.call("find", number=7), "Seven."])
    agent = Agent(script, tools=[tool(find, ends_run=True)], guardrails=[Length(max_chars=10)])
    assert (await agent.run("Go.")).output == "Seven."


@pytest.mark.parametrize("provider", DIALECTS)
async def test_a_chat_goes_on_after_a_tool_has_ended_a_send(provider, server):
    server.play(says(provider, calls=[("c1", "find", {"number": 7})]), says(provider, "Yes."))
    chat = agent_on(server, provider, tools=[tool(find, ends_run=True)]).chat()
    assert [(await chat.send("Go.")).output for _ in range(2)] == ['{"number":7,"note":"none"}', "Yes."]


async def test_a_sub_agents_answer_can_end_the_run():
    clerk = tool(Agent(Mock(["It has shipped."]), name="clerk"), ends_run=True)
    assert (
        await Agent(Mock([Mock.call("clerk", prompt="Where?")]), tools=[clerk]).run("Go.")
    ).output == "It has shipped."


@pytest.mark.parametrize(
    ("kind", "bad", "good", "prompt"),
    [
        (str, {"input": " "}, {"input": "Go."}, "Go."),
        (Order, {"number": 101}, {"number": 7}, '{"number":7,"note":"none"}'),
        (list[Order], {"input": [{}]}, {"input": [{"number": 7}]}, '[{"number":7,"note":"none"}]'),
    ],
)
async def test_a_sub_agent_takes_typed_input(kind, bad, good, prompt):
    clerk = Mock(["Done."])
    script = Mock([Mock.call("clerk", **bad), Mock.call("clerk", **good), "Done."])
    result = await Agent(script, tools=[tool(Agent(clerk, name="clerk"), input=kind)]).run("Go.")
    assert [event.outcome for event in finished(result)] == ["not_run", "ok"]
    assert [request.messages[0].text for request in clerk.requests] == [prompt]


def test_input_is_refused_for_a_function():
    with pytest.raises(SetupError, match="is for an agent"):
        Agent("mock", tools=[tool(find, input=Order)])


class Payment(BaseModel, extra="forbid"):
    cents: int = Field(validation_alias="amount")

    @computed_field
    def dollars(self) -> float:
        return self.cents / 100


@pytest.mark.parametrize(("returned", "status"), [(Payment(amount=5), "explicit_completion"), ("Paid.", "failed")])
async def test_a_tool_that_ends_the_run_is_not_called_again_over_its_results_form(returned, status):
    pay = tool(lambda: returned, name="pay", ends_run=True)
    result = await Agent(Mock([Mock.call("pay")] * 3), tools=[pay], output=Payment).run("Go.")
    assert (result.status, len(finished(result))) == (status, 1)


async def test_a_listing_outside_a_run_shows_a_tool_that_depends_on_the_context():
    agent = Agent("mock", tools=[tool(find, when=lambda run: run.context["pro"])])
    assert [it.name for it in await agent.offered_tools()] == ["find"]
