"""One journal, served by one thread: the event loop never waits for the database, and writers share commits."""

import asyncio
import concurrent.futures
import contextlib
import os
import queue
import threading
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ..errors import CheckreinError, JournalError
from .address import Address
from .engine import Engine, Sql

T = TypeVar("T")

PATIENCE = 30.0
"""How long a server that has gone away is waited for."""


class _Job(NamedTuple):
    work: Callable[[Sql], Any]
    writes: bool
    done: concurrent.futures.Future[Any]


class Database:
    def __init__(self, address: Address) -> None:
        self.address = address
        self.renewals: dict[object, tuple[float, Callable[[Sql], Any]]] = {}
        """Writes to repeat, and how often. They are made here, so that a busy event loop does not lose a lease."""
        self._engine = _engine_for(address)
        self._creates = False
        self._failing_since: float | None = None
        self._users = 0
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._closed: concurrent.futures.Future[None] = concurrent.futures.Future()
        threading.Thread(target=self._serve, name="checkrein-journal", daemon=True).start()

    def read(self, work: Callable[[Sql], T]) -> asyncio.Future[T]:
        return self._submit(work, writes=False)

    def write(self, work: Callable[[Sql], T]) -> asyncio.Future[T]:
        """Done once it is on the disk. `work` may raise one of our errors, but only before it changes anything.

        If the connection is lost it is run again, perhaps after its commit went through.
        """
        return self._submit(work, writes=True)

    def _submit(self, work: Callable[[Sql], T], *, writes: bool) -> asyncio.Future[T]:
        self._jobs.put(job := _Job(work, writes, concurrent.futures.Future()))
        return asyncio.wrap_future(job.done)

    def _serve(self) -> None:
        renewed, stopping = time.monotonic(), False
        while not stopping:
            period = min((every for every, _ in list(self.renewals.values())), default=None)
            waiting = self._take(period and max(0, renewed + period - time.monotonic()))
            stopping = None in waiting
            jobs = [job for job in waiting if job and job.done.set_running_or_notify_cancel()]
            if period is None or time.monotonic() - renewed >= period:
                renewed = time.monotonic()
                jobs += [_Job(work, True, concurrent.futures.Future()) for _, work in list(self.renewals.values())]
            for batch in ([job for job in jobs if job.writes], [job for job in jobs if not job.writes]):
                while batch:
                    batch = self._transact(batch)
        self._engine.close()
        self._closed.set_result(None)

    def _take(self, timeout: float | None) -> list[_Job | None]:
        """All the jobs that are waiting, which then share one commit."""
        taken = []
        with contextlib.suppress(queue.Empty):
            taken.append(self._jobs.get(timeout=timeout))
            while True:
                taken.append(self._jobs.get_nowait())
        return taken

    def _transact(self, jobs: list[_Job]) -> list[_Job]:
        """Gives the jobs that need another try."""
        outcomes: list[Any] = []
        at_fault = jobs
        try:
            self._engine.begin(writes=jobs[0].writes, creates=self._creates)
            for job in jobs:
                at_fault = [job]
                try:
                    outcomes.append(job.work(self._engine))
                except CheckreinError as error:
                    outcomes.append(error)
            at_fault = jobs
            self._engine.execute("COMMIT")
        except Exception as error:
            return self._recover(error, jobs, at_fault)
        self._failing_since = None
        for job, outcome in zip(jobs, outcomes, strict=True):
            (job.done.set_exception if isinstance(outcome, CheckreinError) else job.done.set_result)(outcome)
        return []

    def _recover(self, error: Exception, jobs: list[_Job], at_fault: list[_Job]) -> list[_Job]:
        may_pass = self._engine.may_pass(error)
        self._engine.close()
        if may_pass:
            self._failing_since = self._failing_since or time.monotonic()
            if (waited := time.monotonic() - self._failing_since) < PATIENCE:
                time.sleep(min(waited, 0.5))
                return jobs
        for job in at_fault:  # Each has an error of its own, since a run attaches its result to it.
            job.done.set_exception(
                type(error)(str(error))
                if isinstance(error, CheckreinError)
                else JournalError(f"Cannot use the journal {self.address}: {self._engine.explain(error)}")
            )
        return [job for job in jobs if not job.done.done()]


def _engine_for(address: Address) -> Engine:
    if isinstance(address, Path):
        from .sqlite import SQLiteEngine

        return SQLiteEngine(address)
    from .postgres import PostgresEngine

    return PostgresEngine(address)


_open: dict[Address, Database] = {}
_opening = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_open.clear)


@contextlib.asynccontextmanager
async def open_database(address: Address, *, create: bool = True) -> AsyncIterator[Database]:
    """Shared by all who use the journal in this process. The last to leave closes it."""
    with _opening:
        database = _open[address] = _open.get(address) or Database(address)
        database._users += 1
        database._creates |= create
    try:
        yield database
    finally:
        with _opening:
            database._users -= 1
            if last := not database._users:
                _open.pop(address, None)
                database._jobs.put(None)
        if last:
            await asyncio.shield(asyncio.wrap_future(database._closed))
