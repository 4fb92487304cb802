"""`ask` as a function, edited arguments, who decided, and standing approvals."""

import asyncio
from typing import Annotated

import pytest
from pydantic import AfterValidator

from checkrein import (
    Agent,
    ApprovalDecided,
    Approve,
    Deny,
    Hooks,
    Journal,
    Mock,
    Rule,
    SetupError,
    Tool,
    ToolError,
    tool,
)
from tests.support.calling import finished, make_calls

REPEAT = lambda request: request.messages[-1].text  # noqa: E731
NOTICE = '[A person changed the arguments. The call was made with {"amount": 80}.]\n'


def not_thirteen(amount):
    if amount == 13:
        raise ValueError("unlucky")
    return amount


@pytest.fixture
def refund():
    async def refund(amount: Annotated[int, AfterValidator(not_thirteen)], fee: int = 1) -> dict:
        refund.made.append(amount)
        if amount == 66:
            raise TimeoutError
        return {"paid": amount}

    refund.made = []
    return refund


def refunding(*amounts):
    return [Mock.call("refund", amount=amount) for amount in amounts]


def each_send(request):
    """Refunds the amounts that the prompt lists, and then repeats the results."""
    last = request.messages[-1]
    return refunding(*map(int, last.text.split())) if last.role == "user" else last.text


async def test_an_ask_function_sees_validated_arguments_and_its_own_run(refund):
    asked = []
    agent = Agent(
        Mock([each_send] * 50),
        tools=[
            tool(refund, ask=lambda call, run: call.arguments["amount"] + call.arguments["fee"] > run.context["up"])
        ],
        on_approval=lambda request: asked.append(request.arguments["amount"]),
    )
    await asyncio.gather(agent.run("100", context={"up": 100}), agent.run("150", context={"up": 200}))
    assert (asked, refund.made) == ([100], [150])


@pytest.mark.parametrize("ask", [lambda call, run: 1 / 0, lambda call, run: None, lambda: False])
async def test_an_ask_function_that_fails_denies(ask):
    made = []
    pay = Tool("pay", "Pay.", {"type": "object"}, lambda: made.append(1), ask=ask)
    (result,) = await make_calls([pay], Mock.call("pay"), on_approval=lambda _: True)
    assert (made, result.outcome, "could not be checked" in result.text) == ([], "not_run", True)


def test_ask_is_a_flag_or_a_function(refund):
    with pytest.raises(SetupError, match="use a Rule"):
        tool(refund, ask="args.amount > 100")


class Veto(Hooks):
    async def before_call(self, run, call):
        if call.arguments["amount"] == 7:
            raise ToolError("Not seven.")


@pytest.mark.parametrize("live", [True, False])
@pytest.mark.parametrize(
    ("amount", "told"),
    [(80, NOTICE + '{"paid":80}'), (13, "unlucky"), (900, "Too much."), (901, "Frozen."), (7, "Not seven.")],
)
async def test_an_edit_takes_every_check_again_and_replays(live, amount, told, refund, sqlite_file, tmp_path):
    agent = Agent(
        Mock([refunding(500), REPEAT]),
        tools=[tool(refund, ask=True)],
        rules=[
            Rule("refund", when=lambda call, run: call.arguments["amount"] == 901, reason="Frozen."),
            Rule("refund", when="args.amount == 900", reason="Too much."),
        ],
        hooks=Veto(),
        on_approval=(lambda _: Approve(arguments={"amount": amount}, by="duty-manager")) if live else None,
        journal=sqlite_file,
    )
    result = await agent.run("Go.", run_id="r")
    if not live:
        await Journal(sqlite_file).approve("r", arguments={"amount": amount}, by="duty-manager")
        result = await agent.resume("r")
    assert (told in result.output, f'{{"amount": {amount}}}' in result.output) == (True, True)
    assert [it.by for it in result.events if isinstance(it, ApprovalDecided)] == ["duty-manager"]
    await agent.journal.export("r", tmp_path / "r.json")
    assert ((await agent.replay(tmp_path / "r.json")).output, refund.made) == (result.output, [80] * (amount == 80))


async def test_a_bad_edit_of_a_sub_agents_call_is_refused_at_once(refund, journal):
    child = Agent(Mock([refunding(500), REPEAT]), name="child", tools=[tool(refund, ask=True)])
    agent = Agent(Mock([Mock.call("child", prompt="Go."), REPEAT]), tools=[child], journal=journal)
    paused = await agent.run("Go.", run_id="r")
    for edit in ({"amount": "lots"}, {}, {"amount": 1, "tip": 1}, [80], {"amount": object()}):
        with pytest.raises(SetupError, match="arguments"):
            await agent.approve("r", arguments=edit)
    with pytest.raises(SetupError, match="who decided"):
        await agent.approve("r", by=7)
    assert len(await agent.journal.events("r")) == len(paused.events)
    await agent.approve("r", arguments={"amount": 80})
    assert ("A person changed the arguments" in (await agent.resume("r")).output, refund.made) == (True, [80])


async def test_an_edit_lapses_with_its_approval_when_the_tool_changes(refund, sqlite_file):
    def agent(description):
        tools = [tool(refund, ask=True, description=description)]
        return Agent(Mock([refunding(500), REPEAT]), tools=tools, journal=sqlite_file)

    await agent("In dollars.").run("Go.", run_id="r")
    await agent("In dollars.").approve("r", arguments={"amount": 80})
    (wait,) = (await agent("In cents.").resume("r")).waiting_for
    assert (wait.arguments, refund.made) == ({"amount": 500}, [])
    await agent("In cents.").approve("r")
    assert (await agent("In cents.").resume("r")).output == '{"paid":500}'


async def test_rules_see_the_edited_call_and_its_plain_result(refund):
    rule = Rule("refund", when="calls.exists(c, c.args.amount == 80 && c.result.paid == 80)", reason="Once.")
    edit = lambda _: Approve(arguments={"amount": 80})  # noqa: E731
    _, second = await make_calls([tool(refund, ask=True)], *refunding(500, 5), rules=rule, on_approval=edit)
    assert second.text == "The call was not made. Once."


async def test_an_edit_neither_repeats_nor_hides_a_call_whose_outcome_is_unknown(refund):
    reasons = []

    def edit(request):
        reasons.append(request.reason)
        return Deny("No.") if request.arguments["amount"] == 66 else Approve(arguments={"amount": 66})

    agent = Agent(Mock([each_send] * 50), tools=[tool(refund, ask=True)], on_approval=edit)
    first = await (chat := agent.chat()).send("500")
    assert finished(first)[0].outcome == "unknown"
    assert "same call was made before" in (await chat.send("400")).output
    await agent.chat(history=first.messages).send("66")
    assert ("same call was made before" in reasons[-1], refund.made) == (True, [66])


async def test_a_standing_approval_holds_in_its_own_chat_and_lifts_no_other_check(refund, sqlite_file):
    asked = []

    def decide(request):
        asked.append(request.arguments["amount"])
        return Approve(for_chat=True) if request.arguments["amount"] in (1, 200) else False

    def agent(description="Refund."):
        rules = [Rule("refund", when="args.amount > 100", then="ask"), Rule("refund", when="args.amount == 9")]
        tools = [tool(refund, ask=True, description=description)]
        return Agent(Mock([each_send] * 50), tools=tools, rules=rules, on_approval=decide, journal=sqlite_file)

    chat = await agent().open_chat("a")
    for amounts in ("200", "3", "1 2", *["4"] * 12):  # Enough sends for a checkpoint.
        await chat.send(amounts)
    chat = await agent().open_chat("a")
    await asyncio.gather(chat.send("5 9 300"), (await agent().open_chat("b")).send("6"))
    await agent().chat(history=chat.history).send("7")
    await (await agent("Changed.").open_chat("a")).send("8")
    await chat.send("66")
    await chat.send("66")
    await chat.clear()
    await chat.send("10")
    assert sorted(asked) == [1, 3, 6, 7, 8, 10, 66, 200, 300]
    assert sorted(refund.made) == [1, 2, *[4] * 12, 5, 66, 200]
