"""Whatever the model calls, and whenever a process dies, no rule, quota or budget is broken."""

import asyncio
import os
import random
import signal
from fractions import Fraction

import pytest

from checkrein import RuleApplied
from tests.journal import victim
from tests.rules import world as scripted
from tests.rules.world import CONTEXTS, World
from tests.support.journals import sql

victim.PROCESSES.set_forkserver_preload([victim.__name__, "psycopg", scripted.__name__])
SEEDS = int(os.environ.get("RULE_SEEDS", "1"))


@pytest.mark.parametrize("seed", range(SEEDS))
async def test_any_calls_across_two_processes_that_are_killed_break_no_rule_quota_or_budget(journal, tmp_path, seed):
    world, choose, kills = World(tmp_path, seed), random.Random(seed), 0
    agent = world.agent(journal)
    for _ in range(4):
        pair = [victim.start(scripted.serve, World(tmp_path, seed, choose.randint(3, 25)), journal) for _ in range(2)]
        exits = [process.join() or process.exitcode for process in pair]
        assert set(exits) <= {0, -signal.SIGKILL}
        kills += exits.count(-signal.SIGKILL)
        for run in await agent.journal.runs(status="paused"):
            await world.decide(agent, await agent.resume(run["id"]))

    async def finish(run_id):
        while (result := await agent.run("Go.", run_id=run_id, context=CONTEXTS[run_id])).status == "paused":
            await world.decide(agent, result)
        return result

    results = await asyncio.gather(*map(finish, CONTEXTS))
    refunded = world.check()
    assert kills
    assert "cost_limit_reached" in {result.status for result in results}
    assert any(isinstance(event.innermost, RuleApplied) for result in results for event in result.events)
    # No call was counted twice, and none that was not made.
    totals = [Fraction(total) for (total,) in sql(journal, "SELECT total FROM counters WHERE ends IS NOT NULL")]
    assert {refunded[0], refunded[1]} - {0} <= set(totals)
