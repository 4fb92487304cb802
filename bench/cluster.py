"""`make bench-cluster`: runs per second on one and two workers, and what each run costs every part."""

import asyncio
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from checkrein import Agent, Mock
from checkrein.temporal import TemporalAgent
from tests.support.cluster import PostgresServer, temporal_server
from tests.support.journals import sql
from tests.support.processes import wait_until

CALLS = 3
COUNTS = """SELECT txid_current(), pg_current_wal_insert_lsn() - '0/0', (SELECT count(*) FROM events),
    pg_total_relation_size('runs') + pg_total_relation_size('events')"""


async def look_up(n: int) -> str:
    return os.urandom(500).hex()


async def look_up_slowly(n: int) -> str:
    await asyncio.sleep(1)
    return await look_up(n)


def agent_with(function, **settings):
    return Agent(
        Mock([*(Mock.call(function.__name__, n=n) for n in range(CALLS)), "Done."]), tools=[function], **settings
    )


quick, slow = agent_with(look_up), agent_with(look_up_slowly)


def cpu_by_part():
    """Seconds so far, of this process's workers and Temporal server, and of PostgreSQL's processes."""
    parts = dict.fromkeys(("worker", "temporal", "postgres"), 0.0)
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            name, _, rest = stat.read_text().partition("(")[2].rpartition(") ")
        except OSError:
            continue
        fields = rest.split()
        if name == "postgres" or int(fields[1]) == os.getpid():
            parts[name if name in parts else "worker"] += sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
    return parts


def start(command, stack):
    stack.callback(stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL)).terminate)


async def measure(address, journal, workers, name, concurrency, runs):
    remote = TemporalAgent(name, address, journal=journal, task_queue=(queue := f"queue-{time.time()}"))
    command = [sys.executable, "-m", "checkrein", "worker", f"bench.cluster:{name}", "--journal", journal]
    command += ["--concurrency", str(concurrency)]
    with ExitStack() as stack:
        for _ in range(workers):
            start([*command, "--temporal", address, "--task-queue", queue], stack)
        await asyncio.gather(*(remote.run("Warm up.") for _ in range(2 * concurrency)))
        (before,), cpu, began, own = sql(journal, COUNTS), cpu_by_part(), time.perf_counter(), time.process_time()
        places = asyncio.Semaphore(100)

        async def one():
            async with places:
                assert (await remote.run("Go.")).output == "Done."

        await asyncio.gather(*(one() for _ in range(runs)))
        seconds, own = time.perf_counter() - began, time.process_time() - own
        spent = {part: total - cpu[part] for part, total in cpu_by_part().items()} | {"client": own}
        wait_until(lambda: not sql(journal, "SELECT 1 FROM runs WHERE holder IS NOT NULL"))
        commits, wal, events, size = (float(b - a) for a, b in zip(before, *sql(journal, COUNTS), strict=True))
    turns = runs * (CALLS + 1)
    print(
        f"{name}, {workers} worker(s): {runs / seconds:.1f} runs/s. CPU ms a run: "
        + ", ".join(f"{part} {1000 * total / runs:.1f}" for part, total in spent.items())
        + f". A turn: {events / turns:.2f} events, {commits / turns:.2f} commits, {wal / turns:,.0f} B of log, "
        f"{size / turns:,.0f} B stored."
    )


async def alone(journal):
    """With no other run to share a commit with."""
    async with agent_with(look_up, journal=journal) as here:
        await here.run("Warm up.")
        (before,), began = sql(journal, COUNTS), time.perf_counter()
        for _ in range(100):
            await here.run("Go.")
        seconds, (after,) = time.perf_counter() - began, sql(journal, COUNTS)
    turns = 100 * (CALLS + 1)
    commits = (after[0] - before[0]) / turns
    print(f"One run at a time, in process: {commits:.2f} commits and {1000 * seconds / turns:.1f} ms a turn.")


if __name__ == "__main__":
    with PostgresServer() as postgres, temporal_server() as temporal:
        asyncio.run(alone(postgres.new_database()))
        for count in (1, 2) * 3:
            for workload in (("quick", 100, 600), ("slow", 20, 200)):
                asyncio.run(measure(temporal, postgres.new_database(), count, *workload))
