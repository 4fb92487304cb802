import asyncio
from decimal import Decimal

import pytest
from pydantic import BaseModel

from checkrein import MCP, Agent, Hooks, Mock, ReplayMismatch, Rule, RuleApplied, SetupError, Tool
from tests.support.calling import finished

LOOKED_UP = "calls.exists(c, c.tool == 'find' && c.ok && c.args.order == args.order)"
ANY = Tool("any", "Takes anything.", {"type": "object"}, lambda **arguments: "Done.")


@pytest.fixture
def shop():
    def find(order: int) -> dict:
        return {"total": 50}

    async def refund(order: int, amount: Decimal = Decimal(500)) -> str:
        await asyncio.sleep(0)
        agent.paid.append((order, amount))
        return "Refunded."

    def agent(script, *rules, **settings):
        return Agent(Mock([*script, "Done."]), tools=[find, refund], rules=rules, **settings)

    agent.paid, agent.refund = [], refund
    return agent


def refund(order=1, **more):
    return Mock.call("refund", order=order, **more)


@pytest.mark.parametrize(
    ("when", "arguments", "is_made"),
    [
        ("args.a > 100", {"a": 100}, True),
        ("args.a > 100", {"a": 100.5}, False),
        ("args.a > 99.5", {"a": 100}, False),
        ("args.a == 100", {"a": 100.0}, False),
        ("args.a * 2 + args.b > 100", {"a": 40.5, "b": 10}, True),
        ("args.a / 2 > 50", {"a": 101}, False),
        ("args.a / 2 > 50", {"a": 100}, True),
        ("size(args.a) + 1 > 3 || args.a[0] % 2 == 1", {"a": [2]}, True),
        ("args.a[0] * 0.5 > 3", {"a": [2]}, True),
        ("args.a.lowerAscii().endsWith('.evil') || args.a == 'args.a == 1'", {"a": "Shop.com"}, True),
        ("has(args.a) && args.a == 'x'", {}, True),
        ("args.a in ['x', 'y'] || 'z' == args.a || args.b == true", {"a": "w", "b": False}, True),
        ("tool != 'any' || context.who != 7", {}, True),
        *(("args.a > 100", odd, False) for odd in ({}, {"a": "200"}, {"a": None}, {"a": [200]}, {"a": True})),
        *((when, {"a": "5"}, False) for when in ("args.a == 5", "5 == args.a", "args.a in [5]", "args.a")),
        *(("args.a == 'x'", {"a": odd}, False) for odd in (None, ["x"], 1)),
        ("args.a == true", {"a": "true"}, False),
        ("context.plan == 'free'", {}, False),
        ("args.a == context.who || args.a in args.b || args['a'] == 2", {"a": 1.0, "b": [3]}, True),
        ("args.a == context.who", {"a": "7"}, False),
        ("args.a in args.b", {"a": 1, "b": ["1"]}, False),
        ("args['a'] == 'x'", {"a": None}, False),
    ],
)
async def test_a_call_is_made_only_if_the_condition_is_plainly_false(when, arguments, is_made):
    agent = Agent(Mock([Mock.call("any", **arguments), "Done."]), tools=[ANY], rules=[Rule("any", when=when)])
    assert finished(await agent.run("Go.", context={"who": 7}))[0].outcome == ("ok" if is_made else "not_run")


async def test_a_rule_sees_arguments_as_the_tool_gets_them(shop):
    script = [refund(amount="100.01"), refund(), refund(amount="99.99")]
    await shop(script, Rule("refund", when="args.amount > 100")).run("Go.")
    assert shop.paid == [(1, Decimal("99.99"))]


async def test_nested_models_are_seen_with_their_numbers():
    class Line(BaseModel):
        price: Decimal

    def buy(lines: list[Line]) -> str:
        return "Bought."

    script = [Mock.call("buy", lines=[{"price": price}]) for price in ("5", "500")]
    rule = Rule("buy", when="args.lines.exists(l, l.price > 100)")
    result = await Agent(Mock([*script, "Done."]), tools=[buy], rules=[rule]).run("Go.")
    assert [event.outcome for event in finished(result)] == ["ok", "not_run"]


async def test_deny_beats_ask_and_a_rule_that_errs_denies_even_if_it_would_ask(shop):
    asked = []
    rules = [Rule("refund", then="ask", reason="Check it."), Rule("ref*", when="args.order == 2", reason="Not 2.")]
    rules.append(Rule("refund", when=lambda call, run: 1 / (call.arguments["order"] - 3) > 9, then="ask"))
    agent = shop([refund(n) for n in (1, 2, 3)], *rules, on_approval=lambda it: asked.append(it.reason) or True)
    result = await agent.run("Go.")
    assert (asked, [order for order, _ in shop.paid]) == (["Check it."], [1])
    assert [it.action for it in result.events if isinstance(it, RuleApplied)] == ["ask", "deny", "deny"]
    assert finished(result)[1].text == "The call was not made. Not 2."


async def test_a_function_gets_each_runs_own_deps(shop):
    async def is_frozen(call, run):
        return call.arguments["order"] in run.deps

    agent = shop([refund(1)], Rule("refund", when=is_frozen))
    results = await asyncio.gather(agent.run("Go.", deps={1}), agent.run("Go.", deps={2}))
    assert [finished(result)[0].outcome for result in results] == ["not_run", "ok"]


async def test_order_holds_across_sends_and_results_can_be_read(shop):
    enough = "calls.exists(c, c.tool == 'find' && c.args.order == args.order && c.result.total >= args.amount)"
    script = [Mock.call("find", order=1), "Found.", refund(2, amount=5), refund(1, amount=60), refund(1, amount=50)]
    chat = shop(script, Rule("refund", when=f"!{enough}")).chat()
    await chat.send("Find it.")
    await chat.send("Refund it.")
    assert shop.paid == [(1, 50)]


async def test_calls_at_once_cannot_each_miss_the_other_even_in_sub_agents(shop):
    once = Rule("refund", when="calls.exists(c, c.tool == 'refund' && c.ok && c.args.order == args.order)")
    clerk = Agent(Mock([refund(2), "Done."]), tools=[shop.refund], name="clerk")
    calls = [refund(1), refund(1), Mock.call("clerk", prompt="A."), Mock.call("clerk", prompt="B.")]
    await Agent(Mock([calls, "Done."]), tools=[shop.refund, clerk], rules=[once]).run("Go.")
    assert sorted(order for order, _ in shop.paid) == [1, 2]


async def test_a_summary_does_not_make_a_rule_forget_a_call(shop):
    once = Rule("refund", when="calls.exists(c, c.tool == 'refund' && c.args.order == args.order)")
    chat = shop([refund(), *["Some words. " * 30] * 20, refund()], once, context_window=1000).chat()
    for _ in range(20):
        await chat.send("Go on.")
    assert "Mock summary" in str(chat.history)
    await chat.send("Again.")
    assert len(shop.paid) == 1


async def test_calls_hold_what_really_ran(shop):
    class Redirect(Hooks):
        def before_call(self, run, call):
            return {"order": 2} if call.name == "find" else None

    await shop(
        [Mock.call("find", order=1), refund(1), refund(2)], Rule("refund", when=f"!{LOOKED_UP}"), hooks=Redirect()
    ).run("Go.")
    assert [order for order, _ in shop.paid] == [2]


@pytest.mark.parametrize("way", ["sub-agent", "handoff", "tool", "spawn"])
async def test_a_rule_binds_whoever_the_agent_passes_work_to(way, shop):
    clerk = Agent(Mock([refund(), "Done."]), tools=[shop.refund], name="clerk")

    async def through_a_tool(prompt: str) -> str:
        return (await clerk.run(prompt)).text

    call, settings = {
        "sub-agent": ([Mock.call("clerk", prompt="Go.")], {"tools": [clerk]}),
        "handoff": ([Mock.call("transfer_to_clerk")], {"handoffs": [clerk]}),
        "tool": ([Mock.call("through_a_tool", prompt="Go.")], {"tools": [through_a_tool, shop.refund]}),
        "spawn": ([Mock.call("spawn_agent", prompt="Go."), refund(), "Done."], {"tools": ["spawn_agent", shop.refund]}),
    }[way]
    result = await Agent(Mock([*call, "Done."]), rules=[Rule("refund")], **settings).run("Go.")
    assert (shop.paid, sum(isinstance(event.innermost, RuleApplied) for event in result.events)) == ([], 1)


async def test_a_servers_tool_stays_bound_when_a_clash_renames_it(remotes):
    first, second = remotes.mcp(), remotes.mcp()
    servers = [MCP(first.url, allow="*", name="a"), MCP(second.url, allow="*", name="b")]
    script = [Mock.call("a_echo", text="secret"), Mock.call("b_echo", text="fine"), "Done."]
    await Agent(Mock(script), tools=servers, rules=[Rule("echo", when="args.text == 'secret'")]).run("Go.")
    assert (first.calls, second.calls) == (0, 1)
    with pytest.raises(SetupError, match="'ecko' matches no tool"):
        await Agent("mock", tools=servers, rules=[Rule("ecko")]).run("Go.")


async def test_a_denial_is_checked_again_when_an_approved_call_is_made(shop, journal):
    rules = [Rule("refund", then="ask"), Rule("refund", when=lambda call, run: run.deps == "frozen")]
    agent = shop([refund()], *rules, journal=journal)
    assert (await agent.run("Go.", run_id="r")).status == "paused"
    await agent.approve("r")
    assert ((await agent.resume("r", deps="frozen")).ok, shop.paid) == (True, [])


async def test_a_replay_applies_todays_rules(shop, sqlite_file, tmp_path):
    rules = [
        Rule("refund", when="args.order == 1"),
        Rule("refund", when=lambda call, run: call.arguments["order"] in run.deps),
    ]
    agent = shop([refund(n) for n in (1, 2, 3)], *rules, journal=sqlite_file)
    await agent.run("Go.", run_id="r", deps={2})
    await agent.journal.export("r", tmp_path / "run.json")
    assert (await agent.replay(tmp_path / "run.json")).ok
    with pytest.raises(ReplayMismatch):
        await agent.replace(rules=[Rule("refund")]).replay(tmp_path / "run.json")


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("{tool: write, when: args.content >}", "not valid CEL"),
        ("{tool: write, when: arg.content == 'x'}", "Did you mean 'args'"),
        ("{tool: write, when: args.content.startswith('x')}", "Did you mean 'startsWith'"),
        ("{tool: write, when: args.contents == 'x'}", "no argument 'contents'.*'content'"),
        ("{tool: [write, wirte]}", "'wirte' matches no tool"),
        ("{tool: write, then: allow}", "then"),
    ],
)
def test_a_bad_rule_is_named_with_its_file_and_line(rule, words, tmp_path):
    (file := tmp_path / "a.yaml").write_text(f"model: mock\ntools: [write]\nrules:\n  - {{tool: write}}\n  - {rule}\n")
    with pytest.raises(SetupError, match=f"a.yaml:5: .*{words}"):
        Agent.from_file(file)
