"""A journal in a SQLite file."""

import contextlib
import os
import sqlite3
import time
from pathlib import Path
from typing import Any

from .engine import FORMAT_VERSION, TABLES, needs_tables

LOCK_WAIT = 5.0
_APPLICATION_ID = 0x43686B72  # "Chkr"


class SQLiteEngine:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._connection: sqlite3.Connection | None = None
        self.now = 0.0

    def begin(self, *, writes: bool, creates: bool) -> None:
        self._connection = self._connection or _connect(self._path, creates=creates)
        self.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
        self.now = time.time()

    def execute(self, query: str, values: Any = (), /) -> sqlite3.Cursor:
        assert self._connection
        return self._connection.execute(query.removesuffix(" FOR UPDATE"), values)

    def lock(self, name: str) -> None:
        """A writer has the whole file to itself."""

    def close(self) -> None:
        if connection := self._connection:
            self._connection = None
            with contextlib.suppress(sqlite3.Error):
                connection.rollback()  # Closing would leave that to the last cursor, which an error may hold.
                connection.close()

    def may_pass(self, error: Exception) -> bool:
        return False  # SQLite has done its own waiting.

    def explain(self, error: Exception) -> str:
        advice = {
            "SQLITE_BUSY": f" Another program has kept it locked for {LOCK_WAIT:g} s.",
            "SQLITE_FULL": " Free some space, and resume.",
            "SQLITE_IOERR_WRITE": " The disk may be full. Free some space, and resume.",
        }.get(getattr(error, "sqlite_errorname", ""), "")
        return f"{getattr(error, 'strerror', None) or error}.{advice}"


def _connect(path: Path, *, creates: bool) -> sqlite3.Connection:
    # Opening an existing file here would drop this process's locks on it.
    if not path.exists() and needs_tables(path, None, has_tables=False, creates=creates):
        path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))  # SQLite gives its side files the same mode.
    connection = sqlite3.connect(path, timeout=LOCK_WAIT, isolation_level=None)
    try:
        if _is_new(connection, path, creates=creates):
            _create(connection, path)
        connection.execute("PRAGMA synchronous = FULL")  # A commit survives a power cut, not just a crash.
        connection.execute("PRAGMA secure_delete = ON")  # Or a moved page would leave a copy that pruning misses.
        connection.row_factory = sqlite3.Row
    except BaseException:
        connection.close()
        raise
    return connection


def _is_new(connection: sqlite3.Connection, path: Path, *, creates: bool = True) -> bool:
    """Only reads, so that a file that is refused is left untouched."""
    version, owner, tables = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version, pragma_application_id"
    ).fetchone()
    return needs_tables(path, version if owner == _APPLICATION_ID else None, has_tables=tables > 0, creates=creates)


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
            for statement in TABLES:
                connection.execute(statement)
            connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
