"""Rules, quotas and budgets hold across workers that are killed."""

import asyncio
import signal

import pytest

from checkrein.temporal import TemporalAgent
from tests.rules.world import CONTEXTS, World

pytestmark = pytest.mark.cluster


async def test_any_calls_on_workers_break_no_rule_quota_or_budget(empty_site):
    site, world = empty_site, World(empty_site.folder, 1)
    options = ("--concurrency", "4", "tests.rules.world:on_workers")
    doomed, _ = (site.worker(*options, names=(), FUSE=fuse) for fuse in ("12", "0"))
    remote = TemporalAgent("erratic", site.address, journal=site.journal, task_queue=site.queue)

    async def finish(run_id):
        result = await remote.run("Go.", run_id=run_id, context=CONTEXTS[run_id])
        while result.status == "paused":
            await world.decide(remote, result)
            result = await remote.result(run_id)
        return result.status

    assert "cost_limit_reached" in await asyncio.gather(*map(finish, CONTEXTS))
    assert doomed.poll() == -signal.SIGKILL
    world.check()
