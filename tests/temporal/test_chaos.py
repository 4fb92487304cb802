"""200 runs over three workers, through a kill, a freeze and a crash of the database."""

import asyncio
import signal
import time
from collections import Counter

import pytest

from checkrein.temporal import TemporalAgent
from tests.support.journals import sql
from tests.support.processes import wait_until
from tests.support.wire import says
from tests.temporal.served import CEILING, PRICE

pytestmark = pytest.mark.cluster
TAGS = [f"{kind}-{number}" for number in range(100) for kind in ("brief", "endless")]


@pytest.mark.timeout(420)
async def test_no_run_is_lost_no_effect_repeats_and_no_ceiling_is_passed(empty_site, postgres, server):
    site, billed = empty_site, Counter()

    def reply(body):
        """A brief run ships twice, and an endless one until its money runs out. Every request is billed."""
        tag, step = body["messages"][0]["content"], sum(message["role"] == "tool" for message in body["messages"])
        usage = 900, body["max_tokens"]
        billed[tag] += (usage[0] * PRICE["input"] + usage[1] * PRICE["output"]) / 1e6
        time.sleep(0.1)
        if tag.startswith("brief") and step == 2:
            return says("ollama", "Done.", usage=usage)
        return says("ollama", calls=[("a", "ship", {"tag": tag, "step": step})], usage=usage)

    def held_by(worker):
        return len(sql(site.journal, f"SELECT id FROM runs WHERE holder LIKE '{worker.pid} %' AND events > 0"))

    def do_harm():
        wait_until(lambda: len(site.effects()) > 30 and held_by(killed) > 5)
        killed.kill()
        wait_until(lambda: held_by(frozen) > 5)
        frozen.send_signal(signal.SIGSTOP)
        wait_until(lambda: held_by(spared) > 5)
        postgres.stop()
        postgres.start()
        assert held_by(frozen)
        wait_until(lambda: not held_by(frozen), 240)
        frozen.send_signal(signal.SIGCONT)

    server.play(reply)
    shipper = TemporalAgent("shipper", site.address, journal=site.journal, task_queue=site.queue)
    workers = [site.worker("--concurrency", "15", names=["shipper"], MODEL_URL=server.url) for _ in range(3)]
    killed, frozen, spared = workers
    await asyncio.gather(*(shipper.start(tag, run_id=tag) for tag in TAGS))
    *results, _ = await asyncio.gather(*map(shipper.result, TAGS), asyncio.to_thread(do_harm))

    in_doubt = {result.run_id: wait for result in results for wait in result.waiting_for}
    assert {wait.kind for wait in in_doubt.values()} == {"unknown"}
    assert {result.status for result in results} == {"natural_completion", "cost_limit_reached", "paused"}
    assert max(Counter(site.effects()).values()) == 1

    # The worker that was frozen does the rest, once a person has looked at what really happened.
    spared.terminate()
    assert await asyncio.to_thread(spared.wait) == 0
    assert (await shipper.run("brief-last")).ok
    for tag, wait in in_doubt.items():
        happened = f"shipped {tag} {wait.arguments['step']}" in site.effects()
        await shipper.resolve(tag, outcome="happened" if happened else "retry")
    results = await asyncio.gather(*map(shipper.result, TAGS))
    effects = Counter(site.effects())
    assert {result.status for result in results} == {"natural_completion", "cost_limit_reached"}
    assert all(effects[f"shipped {result.run_id} {step}"] for result in results if result.ok for step in (0, 1))
    assert (max(effects.values()), "taken over" in frozen.log()) == (1, True)
    assert 0.9 * CEILING < max(billed.values()) <= CEILING
    print(f"In doubt: {len(in_doubt)}. Effects: {len(effects)}. Most billed: ${max(billed.values()):.5f}.")
