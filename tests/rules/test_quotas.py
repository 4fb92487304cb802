"""Quotas, as the tools' own records show them."""

import asyncio
import sqlite3
import time
from datetime import datetime

import pytest

from checkrein import Agent, Journal, Mock, Quota, Rule, RuleApplied, SetupError, Tool, tool
from tests.journal.test_deletion import ERASED, files  # noqa: F401
from tests.support.calling import finished
from tests.support.journals import sql

ANY = Tool("any", "Takes anything.", {"type": "object"}, lambda **arguments: "Done.")
SEVEN, EIGHT = {"customer": 7}, {"customer": 8}


def daily(most=100, **more):
    return Quota("refund", **{"sum": "amount", "max": most, "per": "customer", "every": "day"} | more)


def refund(amount):
    return Mock.call("refund", amount=amount)


@pytest.fixture
def shop():
    async def refund(amount: float = 60) -> str:
        agent.paid.append(amount)
        await asyncio.sleep(0)
        return "Refunded."

    def agent(script, *rules, **settings):
        return Agent(Mock([*script, "Done."]), **{"tools": [refund], "rules": rules} | settings)

    agent.paid, agent.refund = [], refund
    return agent


async def test_parallel_calls_cannot_pass_a_quota_together(shop):
    result = await shop([[refund(1), refund(2), refund(3)]], Quota("refund", max=2)).run("Go.")
    (applied,) = [event for event in result.events if isinstance(event, RuleApplied)]
    assert shop.paid == [1, 2]
    assert (applied.action, applied.rule) == ("deny", "above 2 calls a run")
    assert applied.reason == "It would break a quota by going above 2 calls a run. Left: 0."


async def test_sums_are_exact_defaults_count_and_a_negative_amount_gives_nothing_back(shop, journal):
    script = [refund(0.1), refund(0.2), refund(-5), refund(1e-30), Mock.call("refund")]
    await shop(script, {"tool": "refund", "sum": "amount", "max": 0.3}, journal=journal).run("Go.")
    assert shop.paid == [0.1, 0.2, -5]


@pytest.mark.parametrize("arguments", [{}, {"n": "5"}, {"n": True}, {"n": None}, {"n": [1]}, {"n": 10**500}])
async def test_a_missing_or_mistyped_amount_denies_even_where_the_quota_only_asks(arguments):
    rules = [Quota("any", sum="n", max=9, then="ask")]
    agent = Agent(Mock([Mock.call("any", **arguments), "Done."]), tools=[ANY], rules=rules, on_approval=lambda _: True)
    assert [it.outcome for it in finished(await agent.run("Go."))] == ["not_run"]


@pytest.mark.parametrize("context", [{}, {"customer": None}])
async def test_a_missing_key_denies(shop, context):
    result = await shop([refund(1)], daily(every="run")).run("Go.", context=context)
    assert (shop.paid, "context has no 'customer'" in finished(result)[0].text) == ([], True)


async def test_overlapping_runs_share_a_count_for_each_customer(shop, journal):
    agent = shop([[refund(30), refund(30)]], daily(), journal=journal)
    await asyncio.gather(*(agent.run("Go.", context=who) for who in [SEVEN, EIGHT, {"customer": 7.0}] * 2))
    assert shop.paid == [30] * 6


async def test_a_count_outlives_pruning_and_a_change_of_its_limit(shop, journal):
    await shop([refund(90)], daily(), journal=journal).run("Go.", context=SEVEN)
    assert await Journal(journal).prune(0) == 1
    await shop([refund(40), refund(30)], daily(120, reason="No."), journal=journal).run("Go.", context=SEVEN)
    assert shop.paid == [90, 30]


async def test_a_count_starts_again_in_the_next_window_and_the_old_one_is_pruned(shop, sqlite_file, monkeypatch):
    agent, now = shop([refund(90)], daily(), journal=sqlite_file), time.time
    await agent.run("Go.", context=SEVEN)
    monkeypatch.setattr(time, "time", lambda: now() + 90_000)
    await agent.run("Go.", context=SEVEN)
    await Journal(sqlite_file).prune(30)
    assert (shop.paid, len(sql(sqlite_file, "SELECT * FROM counters"))) == ([90, 90], 1)


@pytest.mark.parametrize(
    ("every", "at", "start", "end"),
    [
        ("hour", "2028-02-29T23:59:59.9999", "2028-02-29T23", "2028-03-01"),
        ("day", "2027-03-28", "2027-03-28", "2027-03-29"),
        ("month", "2027-01-31T12", "2027-01-01", "2027-02-01"),
        ("month", "2027-12-31T23:59", "2027-12-01", "2028-01-01"),
    ],
)
def test_windows_follow_the_calendar_in_utc(every, at, start, end):
    at, *bounds = (datetime.fromisoformat(f"{it}{'' if 'T' in it else 'T00'}Z").timestamp() for it in (at, start, end))
    assert list(daily(every=every).window(at)) == bounds


async def test_a_chat_has_one_count_until_it_is_cleared(shop, journal):
    agent = shop([refund(1), "Done.", refund(2)], Quota("refund", max=1, every="chat"), journal=journal)
    await agent.chat(id="a").send("Go.")
    await (chat := agent.chat(id="a")).send("Again.")
    await agent.chat(id="b").send("Go.")
    await chat.clear()
    await chat.send("Go.")
    assert shop.paid == [1, 1, 1]


async def test_nobody_is_asked_about_a_call_that_a_quota_denies(shop, journal):
    agent = shop([refund(101)], Rule("refund", then="ask"), daily(), journal=journal)
    assert (await agent.run("Go.", context=SEVEN)).ok


async def test_a_waiting_call_holds_nothing_and_is_checked_again_once_approved(shop, journal):
    agent = shop([refund(70)], Rule("refund", then="ask"), daily(), journal=journal)
    runs = [await agent.run("Go.", context=SEVEN) for _ in range(2)]
    assert [run.status for run in runs] == ["paused"] * 2
    for run in runs:
        await agent.approve(run.run_id)
        assert (await agent.resume(run.run_id)).ok
    assert shop.paid == [70]


async def test_a_quota_that_asks_counts_an_approved_call_and_not_a_refused_one(shop, journal):
    asked = []

    def approve(request):
        asked.append(request.arguments["amount"])
        return asked[-1] != 140

    script = [[refund(60), refund(61)], refund(140), refund(100), refund(80)]
    await shop(script, daily(then="ask"), daily(300), journal=journal, on_approval=approve).run("Go.", context=SEVEN)
    assert (asked, shop.paid) == ([61, 140, 100], [60, 61, 100])


async def test_an_unknown_outcome_counts(shop):
    async def refund(amount: float) -> None:
        shop.paid.append(amount)
        await asyncio.sleep(9)

    tools, script = [tool(refund, timeout=0.01, idempotent=True)], [Mock.call("refund", amount=n) for n in (1, 2)]
    await shop(script, Quota("refund", max=1), tools=tools).run("Go.")
    assert shop.paid == [1]


async def test_a_call_that_is_stopped_after_its_reservation_gives_it_back(shop, journal):
    agent = shop([refund(100)], daily(), journal=journal)
    async with agent.stream("Go.", context=SEVEN) as stream:
        async for event in stream:
            if type(event).__name__ == "ToolStarted":
                break
    assert shop.paid == []
    await agent.run("Go.", context=SEVEN)
    assert shop.paid == [100]


@pytest.mark.parametrize("way", ["sub-agent", "handoff", "tool", "thread"])
@pytest.mark.parametrize("every", ["run", "day"])
async def test_a_quota_binds_the_agents_below(shop, sqlite_file, way, every):
    below = shop([refund(50), refund(40)], name="below")

    async def nested() -> str:
        return (await below.run("Go.", context=EIGHT)).text

    def threaded() -> str:
        return below.run_sync("Go.").text

    call, settings = {
        "sub-agent": (Mock.call("below", prompt="Go."), {"tools": [shop.refund, below]}),
        "handoff": (Mock.call("transfer_to_below"), {"handoffs": [below]}),
        "tool": (Mock.call("nested"), {"tools": [shop.refund, nested]}),
        "thread": (Mock.call("threaded"), {"tools": [shop.refund, threaded]}),
    }[way]
    settings |= {"journal": sqlite_file} if every == "day" else {}
    assert (await shop([refund(60), call], daily(every=every), **settings).run("Go.", context=SEVEN)).ok
    assert shop.paid == [60, 40]


async def test_a_count_that_outlasts_a_run_needs_a_journal(shop):
    with pytest.raises(SetupError, match="every='day' outlasts a run"):
        await shop([], daily()).run("Go.")


def test_a_misspelt_argument_is_placed_in_the_agent_file(tmp_path, shop):
    (file := tmp_path / "a.yaml").write_text("model: mock\ntools: [log]\nrules:\n  - tool: log\n    per: x\n")
    with pytest.raises(SetupError, match=r"a\.yaml.*max: is required"):
        Agent.from_file(file)
    with pytest.raises(SetupError, match="no argument 'amuont'"):
        shop([], daily(sum="amuont"))


async def test_erasing_a_customer_takes_their_counts_and_nobody_elses(shop, journal):
    agent = shop([refund(90)], daily(), daily(every="chat"), daily(every="run"), journal=journal)
    for who in (SEVEN, EIGHT):
        await agent.chat(id=f"of-{who['customer']}", context=who).send("Go.")
    await Journal(journal).delete(context=SEVEN)
    assert [len(sql(journal, f"SELECT * FROM {table}")) for table in ("counters", "reservations")] == [3, 3]
    await agent.run("Go.", context=EIGHT)
    assert shop.paid == [90, 90]


async def test_the_files_keep_no_trace_of_an_erased_customers_key(shop, journal, files):  # noqa: F811
    context = {"customer": ERASED}
    agent = shop([refund(9)], daily(), daily(every="chat"), journal=journal, price={"input": 1, "output": 1})
    agent = agent.replace(limits={"budget": {"usd": 5, "per": "customer", "every": "day"}})
    await agent.chat(id=ERASED, context=context).send("Go.")
    traces = [ERASED, *(digest for row in sql(journal, "SELECT name, pair FROM counters") for digest in row)]
    await Journal(journal).delete(context=context)
    assert (len(traces), [it for it in traces if it.encode() in files()]) == (7, [])


async def test_a_replay_leaves_the_counts_alone(shop, sqlite_file, tmp_path):
    agent = shop([refund(90), refund(20)], daily(), journal=sqlite_file)
    result = await agent.run("Go.", context=SEVEN)
    await agent.journal.export(result.run_id, tmp_path / "run.json")
    assert (await agent.replay(tmp_path / "run.json")).ok
    assert sql(sqlite_file, "SELECT total FROM counters") == [("90.0",)]


async def test_a_check_scans_no_table(shop, sqlite_file, monkeypatch):
    statements, connect = [], sqlite3.connect

    def traced(*arguments, **options):
        (connection := connect(*arguments, **options)).set_trace_callback(statements.append)
        return connection

    monkeypatch.setattr(sqlite3, "connect", traced)
    await shop([[refund(90), refund(20)]], daily(), journal=sqlite_file).run("Go.", context=SEVEN)
    ours = {it for it in statements if ("counters" in it or "reservations" in it) and not it.startswith("CREATE")}
    plans = [step[-1] for it in ours for step in sql(sqlite_file, f"EXPLAIN QUERY PLAN {it}")]
    assert plans
    assert [step for step in plans if step.startswith("SCAN")] == []
