"""Rules, approvals and quotas together, and across agents."""

import pytest

from checkrein import Agent, Approve, Mock, Quota, Rule, RunConflict, tool


@pytest.fixture
def refund():
    def refund(amount: int) -> str:
        made.paid.append(amount)
        return "Refunded."

    made = tool(refund, ask=True)
    made.paid = []
    return made


async def test_edited_arguments_are_what_a_quota_counts(refund, journal):
    quota = Quota("refund", sum="amount", max=100, every="day")
    agent = Agent(Mock([Mock.call("refund", amount=10), "Done."]), tools=[refund], rules=[quota], journal=journal)
    for amount in (101, 80, 21, 20):
        run_id = (await agent.run("Go.")).run_id
        await agent.approve(run_id, arguments={"amount": amount})
        await agent.resume(run_id)
    assert refund.paid == [80, 20]


async def test_a_standing_approval_does_not_take_calls_at_once_past_a_quota_that_asks(refund):
    answers = iter([Approve(for_chat=True)])
    script = Mock([Mock.call("refund", amount=10), [Mock.call("refund", amount=60)] * 2, "Done."])
    quota = Quota("refund", sum="amount", max=100, then="ask")
    await Agent(script, tools=[refund], rules=[quota], on_approval=lambda _: next(answers, False)).chat().send("Go.")
    assert refund.paid == [10]


PAY = Mock.call("refund", amount=400)
ONCE = Rule("refund", when="calls.exists(c, c.tool == 'refund' && c.args.amount == args.amount)")


def clerk_with(refund, **settings):
    return Agent(Mock([PAY, "Done."] * 2), tools=[tool(refund, ask=False)], name="clerk", **settings)


def through_a_tool(agent, **options):
    async def clerk(prompt: str) -> str:
        return (await agent.run(prompt, **options)).status

    return clerk


async def test_an_approval_for_another_reason_does_not_lift_a_quota_that_has_filled_since(refund, journal):
    quota = Quota("refund", sum="amount", max=500, every="day", then="ask")
    agent = Agent(Mock([PAY, "Done."]), tools=[refund], rules=[quota], journal=journal)
    for run_id in "ab":
        await agent.run("Go.", run_id=run_id)
        await agent.approve(run_id)
    _, second = [await agent.resume(run_id) for run_id in "ab"]
    assert (refund.paid, "quota" in second.waiting_for[0].message) == ([400], True)
    await agent.approve("b")
    assert ((await agent.resume("b")).ok, refund.paid) == (True, [400, 400])


@pytest.mark.parametrize("wrap", [through_a_tool, lambda agent: agent], ids=["in a tool", "sub-agent"])
async def test_calls_made_below_count_in_later_sends(wrap, refund):
    script = Mock([Mock.call("clerk", prompt="Go."), "Done.", Mock.call("clerk", prompt="Go."), PAY, "Done."])
    chat = Agent(script, tools=[wrap(clerk_with(refund)), tool(refund, ask=False)], rules=[ONCE]).chat()
    assert ([(await chat.send("Go.")).ok for _ in range(2)], refund.paid) == ([True, True], [400])


@pytest.mark.parametrize("way", ["tools", "handoffs"])
@pytest.mark.parametrize("then", ["deny", "ask"])
async def test_a_rule_has_the_deps_and_the_approver_of_the_agent_that_set_it(way, then, refund):
    clerk = clerk_with(refund, deps="open", on_approval=lambda _: True)
    call = Mock.call("clerk", prompt="Go.") if way == "tools" else Mock.call("transfer_to_clerk")
    rule = Rule("refund", when=lambda call, run: run.deps == "frozen", then=then)
    agent = Agent(Mock([call, "Done."]), rules=[rule], deps="frozen", on_approval=lambda _: False, **{way: [clerk]})
    assert ((await agent.run("Go.")).ok, refund.paid) == (True, [])


async def test_an_agent_that_has_passed_the_chat_on_still_binds_it(refund):
    clerk = Agent(Mock(["Hello.", PAY, "Done."]), tools=[tool(refund, ask=False)], name="clerk")
    desk = Agent(Mock([Mock.call("transfer_to_clerk")]), name="desk", handoffs=[clerk], rules=[Rule("refund")])
    chat = Agent(Mock([Mock.call("transfer_to_desk")]), handoffs=[desk, clerk]).chat()
    assert ([(await chat.send("Go.")).output for _ in range(2)], refund.paid) == (["Hello.", "Done."], [])


async def test_a_run_that_a_tool_started_cannot_be_resumed_out_from_under_its_rules(refund, sqlite_file):
    clerk = clerk_with(refund, journal=sqlite_file)
    tools = [through_a_tool(clerk, run_id="inner"), refund]
    await Agent(
        Mock([Mock.call("clerk", prompt="Go."), "Done."]),
        tools=tools,
        rules=[Rule("refund", then="ask")],
        journal=sqlite_file,
    ).run("Go.")
    await clerk.approve("inner")
    with pytest.raises(RunConflict, match="rules or budget bind it"):
        await clerk.resume("inner")
