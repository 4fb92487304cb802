"""When the cache observes, and how callers share an observation."""

import asyncio
import threading
from datetime import timedelta

import httpx2
import pytest

from checkrein.preflight import EvidenceCache, LocalProber, Target
from tests.preflight.samples import WORKING, observed

SHOP, FRAUD = Target("https://shop.example/mcp", "mcp"), Target("https://fraud.example", "a2a")


class Held:
    """An observer that answers once it is released."""

    def __init__(self):
        self.started = asyncio.Queue()
        self.release = asyncio.Event()
        self.error = None

    async def observe(self, target):
        self.started.put_nowait(target)
        await self.release.wait()
        if self.error:
            raise self.error
        return observed()


@pytest.fixture
def server(remotes):
    server = remotes.mcp()
    server.target = Target(server.url, "mcp")
    return server


async def test_evidence_costs_no_round_trip_until_ten_monotonic_seconds_have_passed(server):
    now = 100
    cache = EvidenceCache(LocalProber(), clock=lambda: now)
    first = await cache.get(server.target)
    assert (first.cache_ttl_seconds, first.cache_valid_until - first.retrieved_at) == (10, timedelta(seconds=10))
    server.set(replies={"*": {"status": 404}})
    now = 109.9
    assert await cache.get(Target(server.url, "mcp")) is first
    assert (await cache.get_all([server.target]), len(server.seen)) == ({server.target: first}, 1)
    now = 110
    assert cache.fresh(server.target) is None
    assert not WORKING.decide(await cache.get(server.target))


async def test_a_refresh_replaces_fresh_evidence(server):
    cache = EvidenceCache(LocalProber(), 60)
    await cache.get(server.target)
    renewed = await cache.get_all([server.target, server.target], refresh=True)
    assert (renewed, len(server.seen)) == ({server.target: cache.fresh(server.target)}, 2)


@pytest.mark.parametrize(("ttl", "requests"), [(60, 1), (0, 4)])
async def test_concurrent_callers_share_one_observation_unless_the_ttl_is_zero(ttl, requests, server):
    cache = EvidenceCache(LocalProber(), ttl)
    await asyncio.gather(*(cache.get(server.target) for _ in range(3)))
    await cache.get(server.target)
    assert len(server.seen) == requests


async def test_evidence_is_not_shared_between_different_credentials(server):
    server.set(token="right")
    cache = EvidenceCache(LocalProber(), 60)
    others = [{"headers": {"authorization": "Bearer wrong"}}, {"auth": httpx2.BasicAuth("me", "wrong")}]
    assert WORKING.decide(await cache.get(Target(server.url, "mcp", headers={"authorization": "Bearer right"})))
    denied = await cache.get_all([server.target, *(Target(server.url, "mcp", **other) for other in others)])
    assert [WORKING.decide(observation).allowed for observation in denied.values()] == [False] * 3


async def test_distinct_endpoints_are_observed_at_once():
    held = Held()
    getting = asyncio.create_task(EvidenceCache(held).get_all([SHOP, FRAUD, SHOP]))
    assert {await held.started.get(), await held.started.get()} == {SHOP, FRAUD}
    held.release.set()
    assert (list(await getting), held.started.empty()) == ([SHOP, FRAUD], True)


async def test_cancelling_the_first_caller_does_not_hurt_the_second():
    cache = EvidenceCache(held := Held())
    first, second = (asyncio.create_task(cache.get(SHOP)) for _ in range(2))
    await held.started.get()
    first.cancel()
    await asyncio.wait([first])
    held.release.set()
    assert ((await second).status, first.cancelled(), held.started.empty()) == ("observed", True, True)


async def test_no_task_is_left_when_all_callers_cancel_and_the_next_caller_starts_anew():
    cache, before = EvidenceCache(held := Held()), asyncio.all_tasks()
    callers = [asyncio.create_task(cache.get(SHOP)), asyncio.create_task(cache.get_all([SHOP, FRAUD]))]
    for _ in range(2):
        await held.started.get()
    for caller in callers:
        caller.cancel()
    await asyncio.wait(callers)
    assert asyncio.all_tasks() == before
    held.release.set()
    assert (await cache.get(SHOP)).status == "observed"


async def test_an_observers_error_reaches_every_caller_and_is_not_kept():
    cache = EvidenceCache(held := Held())
    held.error = KeyError()
    held.release.set()
    assert await asyncio.gather(cache.get(SHOP), cache.get_all([SHOP]), return_exceptions=True) == [held.error] * 2
    held.error = None
    assert (await cache.get(SHOP)).status == "observed"


async def test_another_event_loop_has_its_own_flight_and_its_later_evidence_stands():
    held = Held()

    class ByThread:
        async def observe(self, target):
            is_first = threading.current_thread() is threading.main_thread()
            return await held.observe(target) if is_first else observed(endpoint_reachable="failed")

    cache = EvidenceCache(ByThread(), 60)
    slow = asyncio.create_task(cache.get(SHOP))
    await held.started.get()
    later = await asyncio.to_thread(asyncio.run, cache.get(SHOP))
    held.release.set()
    await slow
    assert await cache.get(SHOP) is later


@pytest.mark.parametrize("ttl", [-1, 60.1, float("nan"), True, None])
def test_a_ttl_outside_zero_to_sixty_is_refused(ttl):
    with pytest.raises(ValueError, match="ttl_seconds must be a number from 0 to 60"):
        EvidenceCache(Held(), ttl)


async def test_a_probe_that_timed_out_is_not_kept(server):
    server.set(replies={"*": [{"hang": True}]})
    cache = EvidenceCache(LocalProber(timeout_seconds=1), 60)
    assert "timeout_seconds" in str(WORKING.decide(await cache.get(server.target)))
    assert WORKING.decide(await cache.get(server.target))
