"""Deletes and indexes old runs in short transactions, so that live runs can write in between.

A run, or a whole chat, is first marked as pruned, which hides it at once. What is marked is then erased a little at a
time, by this prune or, if it is interrupted, by the next.
"""

import asyncio
import time
from dataclasses import dataclass
from functools import partial
from typing import Any

from . import counters, index
from .database import Database
from .engine import INDEXED_FROM, Sql
from .reads import PRUNED, is_held, places
from .writes import erase

_MARKED_AT_ONCE = 500
_ERASED_AT_ONCE = 10
_TURN = 0.05
"""Seconds of work in one transaction."""
_PAUSE = 0.03
"""Longer than SQLite sleeps between a waiting writer's tries."""
_COLUMNS = "id, chat, status, is_final, updated, holder, held_until"


@dataclass(frozen=True)
class _Rule:
    before: float
    unfinished: bool

    def lets_go(self, db: Sql, sends: list[Any]) -> bool:
        """Whether a run, or all the sends of a chat, may be deleted. Only the last can still be resumed."""
        is_over = sends[-1]["is_final"] or sends[-1]["status"] == "cleared"
        is_idle = all(send["updated"] < self.before and not is_held(db, send) for send in sends)
        return is_idle and bool(is_over or self.unfinished)


async def prune(database: Database, age: float, *, unfinished: bool) -> int:
    """Delete runs older than `age` seconds, and give their number. A chat goes whole or not at all."""
    rule = _Rule(await database.read(lambda db: db.now) - age, unfinished)
    deleted, last = await erase_marked(database), ""
    chats_seen: set[str] = set()
    while old := await database.read(partial(_old_runs, before=rule.before, after=last)):
        last = old[-1]["id"]
        chats = sorted({run["chat"] for run in old if run["chat"]} - chats_seen)
        chats_seen.update(chats)
        if alone := [run["id"] for run in old if not run["chat"]]:
            await database.write(partial(_mark_runs, rule=rule, ids=alone))
        while chats:
            await asyncio.sleep(_PAUSE)
            chats = await database.write(partial(_mark_chats, rule=rule, chats=chats))
        deleted += await erase_marked(database)
    await database.write(counters.forget_closed)
    return deleted


async def erase_marked(database: Database) -> int:
    """Erase every run that is marked, and give their number."""
    deleted, more = 0, True
    while more:
        count, more = await database.write(_erase_some)
        deleted += count
        await asyncio.sleep(_PAUSE)
    return deleted


def _old_runs(db: Sql, before: float, after: str) -> list[Any]:
    query = "SELECT id, chat FROM runs WHERE id > ? AND updated < ? ORDER BY id LIMIT ?"
    return list(db.execute(query, (after, before, _MARKED_AT_ONCE)))


def _mark_runs(db: Sql, rule: _Rule, ids: list[str]) -> None:
    query = f"SELECT {_COLUMNS} FROM runs WHERE id IN ({places(ids)}) AND chat IS NULL FOR UPDATE"
    if going := [run["id"] for run in db.execute(query, ids).fetchall() if rule.lets_go(db, [run])]:
        db.execute(f"UPDATE runs SET status = ?, lease = NULL WHERE id IN ({places(going)})", [PRUNED, *going])


def _mark_chats(db: Sql, rule: _Rule, chats: list[str]) -> list[str]:
    """Gives the chats that there was no time for."""
    stop = time.monotonic() + _TURN
    for done, chat in enumerate(chats, 1):
        db.lock(f"chat {chat}")
        sends = db.execute(f"SELECT {_COLUMNS} FROM runs WHERE chat = ? ORDER BY rowid FOR UPDATE", (chat,)).fetchall()
        if sends and rule.lets_go(db, sends):
            db.execute("UPDATE runs SET status = ?, lease = NULL, chat = NULL WHERE chat = ?", (PRUNED, chat))
        if time.monotonic() > stop:
            return chats[done:]
    return []


def _erase_some(db: Sql) -> tuple[int, bool]:
    """Gives how many runs it erased, and whether more may be marked."""
    db.lock("pruning")  # Two at once could each leave a large value to the other.
    count, stop = 0, time.monotonic() + _TURN
    query = "SELECT id FROM runs WHERE status = ? LIMIT ? FOR UPDATE"
    while ids := [run["id"] for run in db.execute(query, (PRUNED, _ERASED_AT_ONCE)).fetchall()]:
        erase(db, ids)
        count += len(ids)
        if time.monotonic() > stop:
            return count, True
    return count, False


async def index_old_runs(database: Database) -> None:
    """Index the runs that format 1 saved. A journal that is still in that format is left as it is."""
    while await database.read(lambda db: db.version >= INDEXED_FROM and index.missing(db, " LIMIT 1")):
        await database.write(_index_some)
        await asyncio.sleep(_PAUSE)


def _index_some(db: Sql) -> None:
    stop = time.monotonic() + _TURN
    for run_id in index.missing(db, f" LIMIT {_MARKED_AT_ONCE} FOR UPDATE"):
        index.rebuild(db, run_id)
        if time.monotonic() > stop:
            return
