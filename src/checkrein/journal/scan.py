"""Reads a whole journal a few runs at a time. It changes nothing, so it does without the index."""

from collections.abc import AsyncIterator
from functools import partial
from typing import NamedTuple

from ..types.events import Recorded
from . import reads
from .address import Address
from .database import Database, open_database
from .engine import Sql

_IDS_AT_ONCE = 200
_READABLE = f"status <> '{reads.PRUNED}' AND events > 0"


class SavedRun(NamedTuple):
    id: str
    events: list[Recorded] | None
    """None if its hash chain is broken."""
    chat: str | None
    began: float
    """When it, or else the first send of its chat, was created. Nothing in a later `SavedRun` happened before that."""


async def each_run(address: Address) -> AsyncIterator[SavedRun]:
    """Oldest first, but the sends of a chat all follow its first, so that a reader need hold only one chat."""
    async with open_database(address, create=False) as database:
        after = (0.0, 0)
        while firsts := await database.read(partial(_firsts, after=after)):
            for run_id, chat, created, position in firsts:
                async for send in _sends(database, chat) if chat else _only(run_id):
                    yield SavedRun(send, await database.read(partial(_events, run_id=send)), chat, created)
                after = (created, position)


async def _only(run_id: str) -> AsyncIterator[str]:
    yield run_id


async def _sends(database: Database, chat: str) -> AsyncIterator[str]:
    after = 0
    while sends := await database.read(partial(_next_sends, chat=chat, after=after)):
        for run_id, _ in sends:
            yield run_id
        after = sends[-1][1]


def _firsts(db: Sql, after: tuple[float, int]) -> list[tuple[str, str | None, float, int]]:
    query = f"""SELECT id, chat, created, rowid AS position FROM runs AS this
        WHERE created >= :created AND (created > :created OR rowid > :position) AND {_READABLE} AND NOT EXISTS (
            SELECT 1 FROM runs WHERE chat = this.chat AND rowid < this.rowid AND {_READABLE})
        ORDER BY created, rowid LIMIT {_IDS_AT_ONCE}"""
    rows = db.execute(query, {"created": after[0], "position": after[1]}).fetchall()
    return [(row["id"], row["chat"], row["created"], row["position"]) for row in rows]


def _next_sends(db: Sql, chat: str, after: int) -> list[tuple[str, int]]:
    query = (
        f"SELECT id, rowid AS position FROM runs WHERE chat = ? AND rowid > ? AND {_READABLE} ORDER BY rowid LIMIT ?"
    )
    return [(row["id"], row["position"]) for row in db.execute(query, (chat, after, _IDS_AT_ONCE)).fetchall()]


def _events(db: Sql, run_id: str) -> list[Recorded] | None:
    if not (row := reads.find(db, run_id)) or row["status"] == reads.PRUNED:  # It has just been deleted.
        return []
    events, broken = reads.examine(db, run_id)
    return None if broken else events
