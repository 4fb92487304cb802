"""A run that this process holds: its events go to the disk in order, and then to its reader."""

import asyncio
import contextlib
import uuid
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any

from ..errors import CheckreinError
from ..events import Event, Recorded, RunStarted
from . import writes
from .database import Database


class RunLog:
    def __init__(self, database: Database, lease: writes.Lease) -> None:
        self._database = database
        self.lease = lease
        self._queued: list[Event] = []
        self._writing: asyncio.Future[writes.Lease] | None = None
        self._waiters: list[tuple[int, asyncio.Future[None]]] = []
        self._added = self._saved = 0
        self.error: CheckreinError | None = None
        self.summarise: Callable[[], dict[str, Any]] = dict
        self.acknowledge: Callable[[Event], None] = lambda _: None

    def add(self, event: Event) -> None:
        """A reader gets an event only once it is safe. A delta is not stored, but keeps its place in line."""
        if self.error or (self._added == self._saved and not isinstance(event, Recorded)):
            self.acknowledge(event)
            return
        self._queued.append(event)
        self._added += 1
        if len(self._queued) == 1 and not self._writing:
            asyncio.get_running_loop().call_soon(self._write)  # Events that are noted together share a commit.

    async def durable(self) -> None:
        """Return once all that was added is on the disk. Raises if it cannot be: the run must then start nothing."""
        if self._saved < self._added and not self.error:
            self._waiters.append((self._added, waiter := asyncio.get_running_loop().create_future()))
            await waiter
        if self.error:
            raise self.error

    def _write(self) -> None:
        batch, self._queued = self._queued, []
        events = [event for event in batch if isinstance(event, Recorded)]
        self._writing = self._database.write(
            partial(writes.append, lease=self.lease, events=events, summary=self.summarise())
        )
        self._writing.add_done_callback(partial(self._written, batch))

    def _written(self, batch: list[Event], writing: asyncio.Future[writes.Lease]) -> None:
        self._writing = None
        if isinstance(error := writing.exception(), CheckreinError):
            self.error, self._queued = error, []
        else:
            self.lease = writing.result()
            self._saved += len(batch)
            for event in batch:
                self.acknowledge(event)
        for needed, waiter in self._waiters:
            if (needed <= self._saved or self.error) and not waiter.done():
                waiter.set_result(None)
        self._waiters = [(needed, waiter) for needed, waiter in self._waiters if not waiter.done()]
        if self._queued:
            self._write()


@contextlib.asynccontextmanager
async def hold_run(
    database: Database, run_id: str, seconds: float, start: RunStarted | None = None
) -> AsyncIterator[RunLog | None]:
    """The run's log, for as long as its lease is held; None if the run is over for good."""
    claiming = database.write(
        partial(writes.claim, wanted=writes.Lease(run_id, uuid.uuid4().hex, seconds), start=start)
    )
    try:
        lease = await asyncio.shield(claiming)
    except asyncio.CancelledError:
        with contextlib.suppress(CheckreinError):
            if lease := await claiming:
                await database.write(partial(writes.release, lease=lease))
        raise
    if lease is None:
        yield None
        return
    log = RunLog(database, lease)
    database.renewals[log] = (seconds / 4, partial(writes.renew, lease=lease))
    try:
        yield log
        await log.durable()
    finally:
        try:
            with contextlib.suppress(CheckreinError):  # Another error is on its way, or this one already is.
                await log.durable()
        finally:
            del database.renewals[log]
            with contextlib.suppress(CheckreinError):  # If it cannot be given back, the lease runs out.
                await asyncio.shield(database.write(partial(writes.release, lease=log.lease)))
