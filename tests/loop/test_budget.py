"""Budgets, as the model's own bills show them."""

import asyncio

import pytest

from checkrein import Agent, Budget, Limits, Mock, MockTurn, Model, SetupError, Usage

PRICE = {"input": 0, "output": 1000}  # A tenth of a cent for each token.
SEVEN = {"customer": 7}


def daily(usd, **more):
    return Limits(budget=Budget(usd=usd, per="customer", every="day"), **more)


def spender(limits=None, tokens=100, script=None, **settings):
    script = script or [MockTurn("It is done.", usage=Usage(1, tokens), delay=0.002)]
    return Agent(Mock(script), **{"price": PRICE, "max_tokens": 200, "limits": limits or Limits()} | settings)


async def test_overlapping_runs_wait_for_each_other_and_spend_the_budget_but_no_more(journal):
    agent = spender(daily(0.51), journal=journal)
    runs = await asyncio.gather(*(agent.run("Go.", context={"customer": n % 2}) for n in range(14)))
    for own in (runs[::2], runs[1::2]):
        assert sorted(run.status for run in own) == ["cost_limit_reached"] * 2 + ["natural_completion"] * 5
        assert sum(run.cost_usd for run in own) == pytest.approx(0.5)


async def test_a_run_that_meets_a_budget_goes_on_under_a_higher_one_and_replays(journal, tmp_path):
    agent = spender(daily(0.15), journal=journal)
    assert (await agent.run("Go.", context=SEVEN)).ok
    cut, refused = await agent.run("Go.", context=SEVEN), await agent.run("Go.", context=SEVEN)
    assert (cut.status, refused.status, cut.cost_usd <= 0.05) == ("cost_limit_reached", "cost_limit_reached", True)
    assert "limits.budget ($0.15 a day for each customer)" in refused.reason
    for run in (cut, refused):
        await agent.journal.export(run.run_id, tmp_path / "run.json")
        assert (await agent.replay(tmp_path / "run.json")).status == "cost_limit_reached"
    assert (await spender(daily(1), journal=journal).resume(cut.run_id)).ok
    await agent.journal.export(cut.run_id, tmp_path / "run.json")
    assert (await agent.replay(tmp_path / "run.json")).ok


async def test_a_request_that_the_ceiling_refuses_takes_nothing_from_the_budget(journal):
    assert not (await spender(daily(0.2, max_cost_usd=0.001), journal=journal).run("Go.", context=SEVEN)).ok
    assert (await spender(daily(0.2), 190, journal=journal).run("Go.", context=SEVEN)).ok


async def test_a_request_whose_bill_is_unknown_keeps_its_worst_case(journal):
    broken = [MockTurn("It is", error=Mock.error(500)), "Done."]
    result = await spender(daily(0.21), script=broken, journal=journal).run("Go.", context=SEVEN)
    assert (result.status, result.unreported_usd) == ("cost_limit_reached", 0.2)


@pytest.mark.parametrize("way", ["sub-agent", "handoff"])
async def test_a_budget_binds_the_agents_below_whatever_their_own(sqlite_file, way):
    below = spender(Limits(budget={"usd": 9, "every": "month"}), name="below")
    call = Mock.call("below", prompt="Go.") if way == "sub-agent" else Mock.call("transfer_to_below")
    script, key = [MockTurn(calls=[call], usage=Usage(1, 100)), "Done."], "tools" if way == "sub-agent" else "handoffs"
    result = await spender(daily(0.15), script=script, journal=sqlite_file, **{key: [below]}).run("Go.", context=SEVEN)
    assert (result.status, result.cost_usd <= 0.15) == ("cost_limit_reached", True)


async def test_a_budget_for_one_run_needs_no_journal():
    agent = spender(Limits(budget=Budget(usd=0.05)))
    assert [(await agent.run("Go.")).cost_usd for _ in range(2)] == [pytest.approx(0.049)] * 2


async def test_a_missing_key_allows_no_request(sqlite_file):
    result = await spender(daily(5), journal=sqlite_file).run("Go.")
    assert (result.status, result.turns, "has no 'customer'" in result.reason) == ("cost_limit_reached", 0, True)


async def test_a_budget_needs_a_price_and_a_journal():
    class Unpriced(Model):
        name = "unpriced"

        async def respond(self, request, reply):
            reply.add_text("Done.")

    with pytest.raises(SetupError, match=r"limits\.budget cannot be kept"):
        Agent(Unpriced(), limits=daily(5))
    with pytest.raises(SetupError, match="outlasts a run"):
        await spender(daily(5)).run("Go.", context=SEVEN)
