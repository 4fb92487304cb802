"""A saved run goes on under today's agent."""

import itertools

import pytest
from pydantic import BaseModel

from checkrein import Agent, Length, Mock, RunConflict, tool
from tests.support.calling import finished
from tests.support.wire import agent_on, says

REFUND = Mock.call("refund", order=1)


@pytest.fixture
def ledger():
    return []


@pytest.fixture
def refund(ledger):
    def refund(order: int) -> str:
        """Refund an order."""
        ledger.append(order)
        return "Refunded."

    return tool(refund, ask=True)


def lookup(order: int) -> str:
    return "Found."


async def approved(agent):
    assert (await agent.run("Refund.", run_id="r")).status == "paused"
    await agent.approve("r")


async def test_an_approved_call_is_made_under_another_prompt_model_guardrail_and_tools(refund, ledger, journal, server):
    await approved(Agent(Mock([REFUND]), system="Today is Monday.", tools=[refund], journal=journal))
    server.play(says("anthropic", "This is far too long."), says("anthropic", "Done."))
    settings = {"system": "Today is Tuesday.", "tools": [lookup, refund], "guardrails": [Length(max_words=2)]}
    result = await agent_on(server, "anthropic", journal=journal, **settings).run("Refund.", run_id="r")
    assert (result.output, ledger) == ("Done.", [1])
    assert [("Monday" in str(body), "Tuesday" in str(body)) for body in server.bodies] == [(True, False)] * 2


async def test_a_system_function_is_asked_once_and_its_text_is_kept_and_replayed(refund, journal, tmp_path):
    days = itertools.count(1)

    async def system(run):
        return f"Day {next(days)} for {run.context['customer']}."

    mock = Mock([REFUND, "Done."])
    agent = Agent(mock, system=system, tools=[refund], journal=journal)
    await agent.run("Refund.", run_id="r", context={"customer": 7})
    await agent.approve("r")
    await agent.resume("r")
    await agent.journal.export("r", tmp_path / "run.json")
    assert (await agent.replay(tmp_path / "run.json")).ok
    assert ([request.system for request in mock.requests], next(days)) == (["Day 1 for 7."] * 2, 2)


class Receipt(BaseModel):
    order: int


async def test_the_way_to_finish_may_change(refund, journal):
    await approved(Agent(Mock([REFUND]), system="Be kind.", tools=[refund], journal=journal))
    mock = Mock([REFUND, Mock.call("submit_result", order=1)])
    agent = Agent(mock, tools=[refund], output=Receipt, journal=journal)
    assert [(await agent.resume("r")).output for _ in range(2)] == [Receipt(order=1)] * 2
    assert mock.requests[0].system.startswith("Be kind.\n\n")


@pytest.mark.parametrize("change", ["schema", "description"])
@pytest.mark.parametrize("still_asks", [True, False])
async def test_a_call_whose_tool_has_changed_needs_a_new_approval(change, still_asks, refund, ledger, journal):
    def twice(order: int, with_interest: bool = True) -> str:
        """Refund an order."""
        ledger.append("new")
        return "Refunded."

    script = Mock([REFUND, "Done."])
    await approved(Agent(script, tools=[refund], journal=journal))
    changed = tool(twice, name="refund") if change == "schema" else tool(refund, description="Refund in full.")
    agent = Agent(script, tools=[tool(changed, ask=still_asks)], journal=journal)
    for _ in range(2):
        result = await agent.resume("r")
        assert (result.status, ledger, "has changed" in result.waiting_for[0].message) == ("paused", [], True)
    await agent.approve("r")
    assert ((await agent.resume("r")).output, len(ledger)) == ("Done.", 1)


async def test_a_call_whose_tool_is_gone_is_not_made(refund, ledger, journal):
    script = Mock([REFUND, "Sorry."])
    await approved(Agent(script, tools=[refund], journal=journal))
    result = await Agent(script, tools=[lookup], journal=journal).resume("r")
    assert (result.output, finished(result)[0].outcome, ledger) == ("Sorry.", "not_run", [])


async def test_a_sub_agents_changed_tool_needs_a_new_approval_too(refund, ledger, journal):
    def deployed(refund):
        clerk = Agent(Mock([REFUND, "Done."]), name="clerk", tools=[refund])
        return Agent(Mock([Mock.call("clerk", prompt="Refund."), "Done."]), tools=[clerk], journal=journal)

    await approved(deployed(refund))
    assert ((await deployed(tool(refund, description="New.")).resume("r")).status, ledger) == ("paused", [])


async def test_a_write_that_was_approved_for_one_folder_is_not_made_in_another(journal, tmp_path):
    def deployed(name):
        (tmp_path / name).mkdir()
        script = Mock([Mock.call("write", file_path="a.txt", content="x"), "Done."])
        return Agent(script, ask=["write"], root=tmp_path / name, journal=journal)

    await approved(deployed("staging"))
    assert ((await deployed("live").resume("r")).status, list((tmp_path / "live").iterdir())) == ("paused", [])


async def test_an_agent_with_another_name_is_refused(refund, ledger, journal):
    await approved(Agent(Mock([REFUND]), name="billing", tools=[refund], journal=journal))
    with pytest.raises(RunConflict, match=r"another agent name \(billing\)"):
        await Agent("mock", name="sales", tools=[refund], journal=journal).resume("r")
    assert ledger == []
