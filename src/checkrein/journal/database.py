"""One SQLite file, served by one thread: the event loop never waits for the disk, and writers share commits."""

import asyncio
import concurrent.futures
import contextlib
import os
import queue
import sqlite3
import threading
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ..errors import CheckreinError, JournalError, SetupError

T = TypeVar("T")

FORMAT_VERSION = 1
LOCK_WAIT = 5.0
_APPLICATION_ID = 0x43686B72  # "Chkr"
_TABLES = (
    """CREATE TABLE runs (
        id TEXT PRIMARY KEY, created REAL NOT NULL, updated REAL NOT NULL,
        status TEXT NOT NULL DEFAULT 'running', is_final INTEGER NOT NULL DEFAULT 0,
        model TEXT, prompt TEXT, turns INTEGER, tokens INTEGER, cost_usd REAL, chat TEXT,
        events INTEGER NOT NULL DEFAULT 0, last_hash TEXT NOT NULL DEFAULT '',
        holder TEXT, epoch INTEGER NOT NULL DEFAULT 0, held_until REAL NOT NULL DEFAULT 0)""",
    "CREATE INDEX runs_by_age ON runs (created)",
    "CREATE INDEX runs_by_chat ON runs (chat) WHERE chat IS NOT NULL",
    """CREATE TABLE events (
        run TEXT NOT NULL, number INTEGER NOT NULL, body TEXT NOT NULL, hash TEXT NOT NULL,
        PRIMARY KEY (run, number))""",
    "CREATE TABLE blobs (hash TEXT PRIMARY KEY, data BLOB NOT NULL)",
    "CREATE TABLE blob_uses (run TEXT NOT NULL, hash TEXT NOT NULL, PRIMARY KEY (run, hash)) WITHOUT ROWID",
)


class _Job(NamedTuple):
    work: Callable[[sqlite3.Connection], Any]
    writes: bool
    done: concurrent.futures.Future[Any]


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.renewals: dict[object, tuple[float, Callable[[sqlite3.Connection], Any]]] = {}
        """Writes to repeat, and how often. They are made here, so that a busy event loop does not lose a lease."""
        self._users = 0
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._closed: concurrent.futures.Future[None] = concurrent.futures.Future()
        threading.Thread(target=self._serve, name="checkrein-journal", daemon=True).start()

    def read(self, work: Callable[[sqlite3.Connection], T]) -> asyncio.Future[T]:
        return self._submit(work, writes=False)

    def write(self, work: Callable[[sqlite3.Connection], T]) -> asyncio.Future[T]:
        """Done once it is on the disk. `work` may raise one of our errors, but only before it changes anything."""
        return self._submit(work, writes=True)

    def _submit(self, work: Callable[[sqlite3.Connection], T], *, writes: bool) -> asyncio.Future[T]:
        self._jobs.put(job := _Job(work, writes, concurrent.futures.Future()))
        return asyncio.wrap_future(job.done)

    def _serve(self) -> None:
        connection, renewed, stopping = None, time.monotonic(), False
        while not stopping:
            period = min((every for every, _ in list(self.renewals.values())), default=None)
            waiting = self._take(period)
            stopping = None in waiting
            jobs = [job for job in waiting if job and job.done.set_running_or_notify_cancel()]
            if period and time.monotonic() - renewed >= period:
                renewed = time.monotonic()
                jobs += [_Job(work, True, concurrent.futures.Future()) for _, work in list(self.renewals.values())]
            try:
                for batch in filter(
                    None, ([job for job in jobs if job.writes], [job for job in jobs if not job.writes])
                ):
                    connection = connection or _connect(self.path)
                    _transact(connection, batch)
            except Exception as error:
                for job in jobs:
                    if not job.done.done():
                        job.done.set_exception(self._failure(error))
        if connection:
            with contextlib.suppress(sqlite3.Error):
                connection.close()
        self._closed.set_result(None)

    def _take(self, timeout: float | None) -> list[_Job | None]:
        """All the jobs that are waiting, which then share one commit."""
        taken = []
        with contextlib.suppress(queue.Empty):
            taken.append(self._jobs.get(timeout=timeout))
            while True:
                taken.append(self._jobs.get_nowait())
        return taken

    def _failure(self, error: Exception) -> JournalError:
        if isinstance(error, JournalError):
            return JournalError(str(error))
        advice = {
            "SQLITE_BUSY": f" Another program has kept it locked for {LOCK_WAIT:g} s.",
            "SQLITE_FULL": " Free some space, and resume.",
            "SQLITE_IOERR_WRITE": " The disk may be full. Free some space, and resume.",
        }.get(getattr(error, "sqlite_errorname", ""), "")
        return JournalError(f"Cannot use the journal {self.path}: {getattr(error, 'strerror', None) or error}.{advice}")


def _transact(connection: sqlite3.Connection, jobs: list[_Job]) -> None:
    results: list[tuple[_Job, Any]] = []
    connection.execute("BEGIN IMMEDIATE" if jobs[0].writes else "BEGIN")
    with connection:
        for job in jobs:
            try:
                results.append((job, job.work(connection)))
            except CheckreinError as error:
                job.done.set_exception(error)
            except UnicodeEncodeError as error:  # Events are well formed, so it is an id, and must fail no other run.
                job.done.set_exception(SetupError(f"The id {error.object!r} is not valid text."))
    for job, result in results:
        job.done.set_result(result)


def _connect(path: Path) -> sqlite3.Connection:
    with contextlib.suppress(FileExistsError):
        path.parent.mkdir(parents=True)
    with contextlib.suppress(FileExistsError):  # Opening an existing file here would drop this process's locks on it.
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))  # SQLite gives its side files the same mode.
    connection = sqlite3.connect(path, timeout=LOCK_WAIT, isolation_level=None)
    try:
        if _is_new(connection, path):
            _create(connection, path)
        connection.execute("PRAGMA synchronous = FULL")  # A commit survives a power cut, not just a crash.
        connection.execute("PRAGMA secure_delete = ON")  # Or a moved page would leave a copy that pruning misses.
        connection.row_factory = sqlite3.Row
    except BaseException:
        connection.close()
        raise
    return connection


def _is_new(connection: sqlite3.Connection, path: Path) -> bool:
    """Only reads, so that a file that is refused is left untouched."""
    version, owner, tables = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version, pragma_application_id"
    ).fetchone()
    if tables and owner != _APPLICATION_ID:
        raise JournalError(f"{path} is another program's database. Name another file as the journal.")
    if version > FORMAT_VERSION:
        raise JournalError(f"{path} has format version {version}; this Checkrein reads {FORMAT_VERSION}. Upgrade.")
    return not tables


def _create(connection: sqlite3.Connection, path: Path) -> None:
    give_up = time.monotonic() + LOCK_WAIT
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:  # SQLite does not wait for its turn to change the mode.
            if error.sqlite_errorname != "SQLITE_BUSY" or time.monotonic() > give_up:
                raise
            time.sleep(0.01)
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        if _is_new(connection, path):  # Another process may have been first.
            os.chmod(path, 0o600)
            for statement in _TABLES:
                connection.execute(statement)
            connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


_open: dict[Path, Database] = {}
_opening = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_open.clear)


@contextlib.asynccontextmanager
async def open_database(path: Path) -> AsyncIterator[Database]:
    """Shared by all who use the file in this process. The last to leave closes it."""
    with _opening:
        database = _open[path] = _open.get(path) or Database(path)
        database._users += 1
    try:
        yield database
    finally:
        with _opening:
            database._users -= 1
            if last := not database._users:
                _open.pop(path, None)
                database._jobs.put(None)
        if last:
            await asyncio.shield(asyncio.wrap_future(database._closed))
