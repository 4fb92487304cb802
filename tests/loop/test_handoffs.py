import asyncio

import pytest
from pydantic import BaseModel

from checkrein import MCP, Agent, HandedOff, Length, Mock, MockTurn, RunContext, SetupError, TextDelta, tool
from tests.support.calling import finished
from tests.support.wire import DIALECTS, agent_on, says, tools_in

TO_BILLING = Mock.call("transfer_to_billing")


def refund(run: RunContext, order: int) -> str:
    return f"Refunded {order} to {run.context.get('customer')} with {run.deps}."


def repeat(request):
    return request.messages[-1].text


def team(billing_script, triage_script=(TO_BILLING,), billing=None, **settings):
    receiver = Agent(Mock(billing_script), name="billing", **{"tools": [refund]} | (billing or {}))
    return Agent(Mock(triage_script), name="triage", handoffs=[receiver], **settings)


@pytest.mark.parametrize("provider", DIALECTS)
async def test_the_next_agent_gets_the_conversation_with_its_own_prompt_and_tools(provider, server):
    server.play(says(provider, calls=[("c1", "transfer_to_billing", {})]), says(provider, "Refunded."))
    billing = agent_on(server, provider, name="billing", description="Refunds.", system="Be billing.", tools=[refund])
    result = await agent_on(server, provider, system="Be triage.", handoffs=[billing]).run("My money back.")
    first, second = map(str, server.bodies)
    assert (result.output, result.agent, result.turns) == ("Refunded.", "billing", 2)
    assert [len(tools_in(body)) for body in server.bodies] == [1, 1]
    assert ("Refunds." in first, "Be billing." in second, "Be triage." in second) == (True, True, False)
    assert "My money back." in second


async def test_overlapping_runs_keep_their_context_and_deps():
    agent = team([Mock.call("refund", order=1), repeat])
    results = await asyncio.gather(*(agent.run("Go.", context={"customer": n}, deps=f"db{n}") for n in range(3)))
    assert [result.output for result in results] == [f"Refunded 1 to {n} with db{n}." for n in range(3)]


@pytest.mark.parametrize("is_saved", [False, True])
async def test_later_sends_stay_with_the_new_agent(is_saved, tmp_path):
    def deployed():
        return team(["First.", "Second."], journal=tmp_path / "runs.db" if is_saved else None)

    chat = deployed().chat()
    await chat.send("One.")
    chat = await deployed().open_chat(chat.id) if is_saved else chat
    events = [event async for event in chat.stream("Two.")]
    assert (events[-1].result.agent, [it.text for it in events if isinstance(it, TextDelta)]) == (
        "billing",
        ["Second."],
    )
    await chat.clear()
    assert [type(event) for event in (await chat.send("Three.")).events].count(HandedOff) == 1


async def test_an_agent_hands_back_by_name():
    agent = team([Mock.call("transfer_to_triage")], [TO_BILLING, "Back."], billing={"handoffs": ["triage"]})
    result = await agent.run("Go.")
    assert (result.output, result.agent) == ("Back.", "triage")
    with pytest.raises(SetupError, match="'triag'.*triage"):
        await team(["Hi."], billing={"handoffs": ["triag"]}).run("Go.")


async def test_the_first_agents_limits_bind_the_next_and_the_next_ones_own_bind_too():
    script = [Mock.call("refund", order=n) for n in range(9)]
    assert (await team(script, max_turns=3).run("Go.")).turns == 3
    assert (await team(script, billing={"max_turns": 2}).run("Go.")).turns == 2
    dear = {"price": {"input": 1000, "output": 1000}}
    assert (await team(script, billing=dear, limits={"max_cost_usd": 0.1}).run("Go.")).status == "cost_limit_reached"


async def test_a_handoff_is_no_way_around_a_guardrail_or_a_secret():
    agent = team(["Far too many words here."], guardrails=[Length(max_words=2, on_failure="fail")])
    events = [event async for event in agent.stream("Go.")]
    assert (events[-1].result.status, [it for it in events if isinstance(it, TextDelta)]) == ("failed", [])
    agent = team(["red-teapot-1 blue-teapot-2"], billing={"secrets": ["red-teapot-1"]}, secrets=["blue-teapot-2"])
    assert (await agent.run("Go.")).output == "[redacted] [redacted]"


async def test_the_first_agents_gate_binds_the_next(remotes):
    remote = remotes.mcp()
    billing = {"tools": [MCP(remote.url, allow="*")], "preflight": "off"}
    result = await team(["Hi."], billing=billing, preflight={"policy": {"required_proven": ["agent_card_signed"]}}).run(
        "Go."
    )
    assert (result.status, remote.calls) == ("failed", 0)


class Receipt(BaseModel):
    order: int


@pytest.mark.parametrize("typed", [{"output": Receipt}, {"billing": {"output": Receipt}}], ids=["first", "next"])
async def test_the_answer_has_the_next_agents_type_or_else_the_firsts(typed, journal):
    agent = team([Mock.call("submit_result", order=7)], journal=journal, **typed)
    assert [(await agent.run("Go.", run_id="r")).output for _ in range(2)] == [Receipt(order=7)] * 2


async def test_the_turns_other_calls_finish_first_and_only_one_handoff_counts(journal):
    sales = Agent(Mock(["Sales."]), name="sales")
    billing = Agent(Mock(["Billing."]), name="billing")
    calls = [Mock.call("refund", order=1), TO_BILLING, Mock.call("transfer_to_sales")]
    agent = Agent(Mock([calls]), tools=[tool(refund, ask=True)], handoffs=[billing, sales], journal=journal)
    assert (await agent.run("Go.", run_id="r")).agent is None
    await agent.approve("r")
    result = await agent.resume("r")
    assert (result.output, {it.name: it.outcome for it in finished(result)}) == (
        "Billing.",
        {"refund": "ok", "transfer_to_billing": "ok", "transfer_to_sales": "error"},
    )


async def test_a_pause_after_a_handoff_resumes_with_that_agent_and_replays(journal, tmp_path):
    def deployed():
        billing = {"tools": [tool(refund, ask=True)], "system": "Be billing."}
        return team([Mock.call("refund", order=1), repeat], billing=billing, journal=journal)

    assert (await deployed().run("Go.", run_id="r", context={"customer": 7})).status == "paused"
    await deployed().approve("r")
    assert (await deployed().resume("r", deps="db")).output == "Refunded 1 to 7 with db."
    await deployed().journal.export("r", tmp_path / "run.json")
    assert (await deployed().replay(tmp_path / "run.json")).agent == "billing"


async def test_a_handoff_can_be_for_some_runs_only():
    billing = tool(Agent(Mock(["Billing."]), name="billing"), when=lambda run: run.context["pays"])
    agent = Agent(Mock([TO_BILLING, "Triage."]), handoffs=[billing])
    assert [(await agent.run("Go.", context={"pays": pays})).output for pays in (True, False)] == [
        "Billing.",
        "Triage.",
    ]


def test_an_agent_without_a_name_of_its_own_is_refused():
    for handoffs, words in (
        ([Agent("mock")], "needs a `name`"),
        ([Agent("mock", name="a"), Agent("mock", name="a")], "two"),
    ):
        with pytest.raises(SetupError, match=words):
            Agent("mock", handoffs=handoffs)


@pytest.mark.parametrize("how", ["tools", "handoffs"])
async def test_a_gate_binds_an_agent_that_is_reached_through_another(how, remotes):
    remote, strict = remotes.mcp(), {"preflight": {"policy": {"required_proven": ["agent_card_signed"]}}}
    billing = {"tools": [MCP(remote.url, allow="*")], "preflight": "off"}
    middle = team([Mock.call("echo", text="hi"), "Done."], billing=billing, **strict if how == "handoffs" else {})
    call = Mock.call("triage", prompt="Go.") if how == "tools" else Mock.call("transfer_to_triage")
    await Agent(Mock([call, "Done."]), **{how: [middle]}, **strict if how == "tools" else {}).run("Go.")
    assert remote.calls == 0


async def test_a_session_lasts_through_a_handoff_and_back(scripted):
    script = [Mock.call("cart", item="a"), TO_BILLING, Mock.call("cart", item="b"), repeat]
    shop = MCP(scripted(tools=["cart"]).command, allow="cart")
    agent = team([Mock.call("transfer_to_triage")], script, billing={"handoffs": ["triage"]}, tools=[shop])
    assert (await agent.run("Go.")).output == "a b"


async def test_an_agent_that_only_signals_completion_still_gives_the_first_ones_type():
    script = [Mock.call("complete", result={"order": 7})]
    assert (await team(script, billing={"completion": "explicit"}, output=Receipt).run("Go.")).output == Receipt(
        order=7
    )


async def test_a_turn_that_ends_the_run_hands_nothing_over():
    calls = [Mock.call("refund", order=1), TO_BILLING]
    result = await team(["Billing."], [calls], tools=[tool(refund, ends_run=True)]).run("Go.")
    assert (result.agent, {it.name: it.outcome for it in finished(result)}["transfer_to_billing"]) == (
        "triage",
        "error",
    )


async def test_text_beside_a_call_leaves_the_history_once_an_agent_with_guardrails_has_the_chat():
    script = [MockTurn("Card 1234.", [Mock.call("refund", order=1)]), "Done."]
    await (chat := team(script, billing={"guardrails": [Length(max_words=2)]}).chat()).send("Go.")
    assert "1234" not in str(chat.history)


async def test_the_first_agent_takes_back_a_chat_whose_agent_a_deploy_has_removed(journal):
    await (await team(["Billing."], journal=journal).open_chat("c")).send("Go.")
    chat = await Agent("mock", name="triage", journal=journal).open_chat("c")
    assert (await chat.send("Again.")).agent == "triage"
