"""Today's rules over yesterday's calls."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from checkrein import Agent, ContextSummarised, Mock, Quota, Rule, RuleApplied, tool
from tests.formats import agents
from tests.formats.test_samples import old_journal, sample  # noqa: F401

LOOKED_UP = Rule("refund", when="!calls.exists(c, c.tool == 'find' && c.ok && c.args.order == args.order)")
LARGE = Rule("refund", when="args.amount > 100", then="ask")
TAINTED = Rule("refund", when="'untrusted' in labels", then="ask")
made = []


async def find(order: int) -> str:
    await asyncio.sleep(0.01 * (order == 99))
    return "A kettle. " * 20


async def refund(order: int, amount: float = 150) -> str:
    made.append(order)
    return "Refunded."


def pay(order, amount=5):
    return Mock.call("refund", order=order, amount=amount)


def look(order):
    return Mock.call("find", order=order)


@pytest.fixture
def shop(journal):
    return lambda *script, tools=(find, refund), **settings: Agent(
        Mock(script), tools=tools, journal=journal, **settings
    )


def found(report):
    return [(it.arguments["order"], it.action) for it in report.findings]


async def test_it_lists_what_the_rules_would_stop_and_what_happened_then(shop):
    script = look(1), pay(1, 500), pay(2, 500), Mock.call("refund", order=1), pay("x"), pay(1), "Done."
    await shop(*script).run("Go.", run_id="made")
    asking = shop(pay(3), pay(4), "Done.", tools=[find, tool(refund, ask=True)])
    await asking.run("Go.", run_id="asked")
    await asking.deny("asked")
    await asking.resume("asked")
    made.clear()
    report = await shop(rules=[LARGE, LOOKED_UP, Rule("find", when="args.order < 0")]).backtest()
    assert [(it.run_id, it.call, it.action, it.outcome, it.approved) for it in report.findings] == [
        ("made", "call_2", "ask", "ok", None),
        ("made", "call_3", "deny", "ok", None),
        ("made", "call_4", "ask", "ok", None),
        ("asked", "call_1", "deny", "not_run", False),
        ("asked", "call_2", "deny", "waiting", None),
    ]
    assert [(it.asked, it.denied) for it in report.rules] == [(3, 0), (0, 3), (0, 0)]
    assert (report.runs, report.calls, report.skipped_calls, made) == (2, 7, 1, [])


async def test_it_agrees_with_the_executor_on_calls_that_were_made_at_once(shop):
    script = [look(99), pay(99), pay(2), pay(99)], [pay(3), look(3)], "Done."
    rules = [LOOKED_UP, Rule("refund", when="calls.exists(c, c.tool == 'refund' && c.args.order == args.order)")]
    live = await shop(*script, rules=rules, name="other").run("Go.")
    await shop(*script).run("Go.")
    denied = [it.call_id for it in live.events if isinstance(it, RuleApplied)]
    assert (
        sorted(it.call for it in (await shop(rules=rules).backtest()).findings)
        == denied
        == ["call_3", "call_4", "call_5"]
    )


@pytest.mark.parametrize("window", [None, 1500])
async def test_a_chats_sends_see_the_calls_and_todays_labels_of_earlier_ones(shop, window):
    def reply(request):
        last = request.messages[-1]
        verb, _, order = last.text.partition(" ")
        return {"pay": pay, "look": look}[verb](int(order)) if verb in ("pay", "look") else "Done. " * 60

    old = shop(*[reply] * 200, context_window=window, max_tokens=200)
    one, other = await old.open_chat("one"), await old.open_chat("other")
    for chat, prompt in [(one, "pay 1"), (one, "look 2"), (other, "pay 2"), *[(one, "Hello")] * 14, (one, "pay 2")]:
        assert (await chat.send(prompt)).ok
    saved = [await old.journal.events(run["id"]) for run in await old.journal.runs()]
    assert any(isinstance(it, ContextSummarised) for events in saved for it in events) == bool(window)
    assert found(await shop(rules=[LOOKED_UP]).backtest()) == [(1, "deny"), (2, "deny")]
    for rules in ([TAINTED], [TAINTED, Rule("find", when="size(calls) > 9")]):
        assert found(await shop(tools=[tool(find, labels=["untrusted"]), refund], rules=rules).backtest()) == [
            (2, "ask")
        ]


async def test_rules_bind_sub_agents_handoffs_and_runs_that_tools_started(shop):
    def team(look_up, rules=(), own=()):
        async def outsource() -> str:
            return (await Agent(Mock([pay(3), "Done."]), tools=[refund]).run("Go.")).output

        clerk = Agent(Mock([pay(1), look(1), pay(2), "Done."]), tools=[look_up, refund], rules=own)
        billing = Agent(Mock([pay(4), "Done."]), tools=[refund], name="billing")
        script = Mock.call("clerk", prompt="Go."), Mock.call("outsource"), Mock.call("transfer_to_billing")
        return shop(*script, tools=[tool(clerk, name="clerk"), outsource], handoffs=[billing], rules=rules)

    assert (await team(find).run("Go.")).ok
    report = await team(
        tool(find, labels=["untrusted"]), [TAINTED], [Rule("refund", when="args.order != 2")]
    ).backtest()
    assert found(report) == [(1, "deny"), (2, "ask"), (3, "ask"), (4, "ask")]
    assert report.findings[0].call == "call_1/call_1"


async def test_quotas_count_in_the_order_of_the_calls_and_not_of_the_runs(shop):
    slow = shop(pay(1, 60), "Done.", tools=[tool(refund, ask=True)])
    await slow.run("Go.", run_id="slow", context={"customer": 7})
    for order, amount, customer in [(2, 60, 7), (3, 60, 8), (4, 50, 7), (5, 30, 7), (6, 1, None)]:
        await shop(pay(order, amount), "Done.").run("Go.", context={"customer": customer})
    await slow.approve("slow")
    await slow.resume("slow")
    each = shop(rules=[Quota("refund", sum="amount", max=100, per="customer", every="month")])
    assert found(await each.backtest()) == [(4, "deny"), (6, "deny"), (1, "deny")]
    together = shop(rules=[Quota("refund", max=1, every="month", then="ask"), Quota("refund", max=1)])
    report = await together.backtest(context={"customer": 8})
    assert (found(report), report.runs, report.calls) == ([(3, "ask")], 1, 1)


async def test_a_function_gets_the_runs_context_and_todays_deps(shop):
    await shop(pay(1), pay(2), "Done.").run("Go.", context={"customer": 7})
    frozen = Rule("refund", when=lambda call, run: call.arguments["order"] in run.deps[run.context["customer"]])
    agent = shop(rules=[frozen], deps={7: [1]})
    assert [found(await agent.backtest()), found(await agent.backtest(deps={7: [2]}))] == [[(1, "deny")], [(2, "deny")]]
    assert "could not be checked" in (await shop(rules=[frozen]).backtest()).findings[0].reason


async def test_other_agents_runs_are_left_out_unless_asked_for(shop):
    for order, name in enumerate(["shop", "other"]):
        await shop(pay(order, 500), "Done.", name=name).run("Go.")
    agent = shop(rules=[LARGE], name="shop")
    report = await agent.backtest()
    assert (found(report), report.other_runs) == ([(0, "ask")], 1)
    assert found(await agent.backtest(all_agents=True)) == [(0, "ask"), (1, "ask")]


async def test_the_journals_of_earlier_releases_are_read(old_journal):  # noqa: F811
    report = await agents.paying(old_journal).replace(rules=[Rule("pay", when="size(calls) >= 0")]).backtest()
    assert {("unknown", "unknown"), ("resolved", "ok")} <= {(it.run_id, it.outcome) for it in report.findings}
    assert (report.damaged_runs, agents.paid) == ([], [])


async def test_a_damaged_run_is_named_and_hides_no_other(tmp_path):
    for run_id in ("damaged", "whole"):
        await Agent(Mock([pay(1, 500), "Done."]), tools=[refund], journal=tmp_path / "j.db").run("Go.", run_id=run_id)
    with closing(sqlite3.connect(tmp_path / "j.db")) as db, db:
        db.execute("DELETE FROM events WHERE run = 'damaged' AND number = 3")
    report = await Agent("mock", tools=[refund], rules=[LARGE]).backtest(journal=tmp_path / "j.db")
    assert ([it.run_id for it in report.findings], report.damaged_runs) == (["whole"], ["damaged"])
