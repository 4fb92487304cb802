"""Approvals and quotas on the same call."""

import pytest

from checkrein import Agent, Approve, Mock, Quota, tool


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
