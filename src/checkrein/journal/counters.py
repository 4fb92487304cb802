"""The counts of quotas and budgets, in the journal.

A count is one row of `counters` with a running total, so checking it reads no history. A row of `reservations` says
what one call or request has added to it, which makes a reservation safe to repeat and possible to take back. Names
are digests, so no customer's key is saved here.
"""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import partial
from typing import Any

from .._base.errors import RunBusy
from ..state.counters import EXACT, ZERO, Claim, Counters, Standing
from . import codec, index
from .database import Database
from .engine import Sql
from .reads import PRUNED, is_held
from .writes import Lease

log = logging.getLogger("checkrein")

_LATE = 60.0
"""Seconds. A transaction that began just before a window ended still adds to it."""


class SavedCounters(Counters):
    """The journal's counts, as the holder of one run's lease uses them."""

    def __init__(self, database: Database, lease: Lease) -> None:
        self._database, self._lease = database, lease
        self._settling: set[asyncio.Future[None]] = set()

    async def look(self, holder: str, claims: Sequence[Claim]) -> list[Standing]:
        await self.settled()
        return await self._database.read(lambda db: [_standing(db, _digest(holder), claim) for claim in claims])

    async def reserve(self, holder: str, claims: Sequence[Claim], *, is_estimate: bool = False) -> list[Standing]:
        await self.settled()
        work = partial(_reserve, lease=self._lease, holder=_digest(holder), claims=claims, is_estimate=is_estimate)
        return await self._database.write(work)

    def settle(self, holder: str, amount: Decimal | None) -> None:
        writing = self._database.write(partial(_settle, lease=self._lease, holder=_digest(holder), amount=amount))
        self._settling.add(writing)
        writing.add_done_callback(self._written)

    def _written(self, writing: asyncio.Future[None]) -> None:
        self._settling.discard(writing)
        if not writing.cancelled() and (error := writing.exception()):
            log.warning("A quota or a budget keeps all that was reserved from it. %s", error)

    async def settled(self) -> None:
        """Wait for the settlements that were begun on this event loop."""
        loop = asyncio.get_running_loop()
        for writing in self._settling.copy():
            if writing.get_loop() is loop:
                await asyncio.wait([writing])
            elif writing.get_loop().is_closed():
                self._settling.discard(writing)


def _digest(text: str) -> str:
    return codec.sha256(text.encode())


def _standing(db: Sql, holder: str, claim: Claim) -> Standing:
    name = _digest(claim.tally.counter(db.now))
    query = """SELECT total, (SELECT amount FROM reservations WHERE holder = :holder AND counter = :name) AS own
        FROM counters WHERE name = :name"""
    row = db.execute(query, {"holder": holder, "name": name}).fetchone()
    found = Standing(claim, Decimal(row["total"]) if row else ZERO, Decimal(row["own"]) if row and row["own"] else None)
    if found.fits:
        return found
    # A request whose process has died will hand nothing back, so nobody should wait for it.
    query = """SELECT runs.holder, held_until FROM reservations JOIN runs ON id = run AND lease = in_flight_under
        WHERE counter = ? AND in_flight_under IS NOT NULL"""
    return found._replace(may_fall=any(is_held(db, run) for run in db.execute(query, (name,)).fetchall()))


def _require(db: Sql, lease: Lease) -> None:
    """Whoever has the run now may have reserved again for the same call."""
    query = "SELECT 1 FROM runs WHERE id = ? AND lease = ? FOR UPDATE"
    if not db.execute(query, (lease.run_id, lease.token)).fetchone():
        raise RunBusy(
            f"The run {lease.run_id!r} was taken over by another process or deleted, so this one has stopped."
        )


def _reserve(db: Sql, lease: Lease, holder: str, claims: Sequence[Claim], *, is_estimate: bool) -> list[Standing]:
    _require(db, lease)
    names = [_digest(claim.tally.counter(db.now)) for claim in claims]
    for name in sorted(set(names)):
        db.lock(f"counter {name}")
    found = [_standing(db, holder, claim) for claim in claims]
    if not all(standing.fits for standing in found):
        return found
    for name, standing in dict(zip(names, found, strict=True)).items():
        (tally, amount, _), window = standing.claim, standing.claim.tally.of.window(db.now)
        pair = index.pairs_of({tally.of.per: tally.context[tally.of.per]}).pop() if tally.of.per else None
        chat = tally.chat if tally.of.every == "chat" else None
        lifetime = (window[1], None, None) if window else (None, chat, None if chat else lease.run_id)
        db.execute(
            "INSERT INTO counters VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (name) DO UPDATE SET total = excluded.total",
            (name, str(standing.new_total), pair, *lifetime),
        )
        db.execute(
            """INSERT INTO reservations VALUES (?, ?, ?, ?, ?) ON CONFLICT (holder, counter)
            DO UPDATE SET amount = excluded.amount, run = excluded.run, in_flight_under = excluded.in_flight_under""",
            (holder, name, str(amount), lease.run_id, lease.token if is_estimate and amount else None),
        )
    return found


def _settle(db: Sql, lease: Lease, holder: str, amount: Decimal | None) -> None:
    """The reservation is then deleted, so a second try finds nothing to do."""
    _require(db, lease)
    for held in db.execute("SELECT * FROM reservations WHERE holder = ? ORDER BY counter", (holder,)).fetchall():
        db.lock(f"counter {held['counter']}")
        if row := db.execute("SELECT total FROM counters WHERE name = ?", (held["counter"],)).fetchone():
            total = EXACT.add(EXACT.subtract(Decimal(row["total"]), Decimal(held["amount"])), amount or ZERO)
            db.execute("UPDATE counters SET total = ? WHERE name = ?", (str(total), held["counter"]))
    db.execute("DELETE FROM reservations WHERE holder = ?", (holder,))


def forget_closed(db: Sql) -> None:
    """Delete the counts that nothing can add to any more: those of past windows, and of chats that are gone."""
    db.execute("DELETE FROM counters WHERE ends < ?", (db.now - _LATE,))
    sends = "SELECT 1 FROM runs WHERE runs.chat = counters.chat"
    db.execute(f"DELETE FROM counters WHERE chat IS NOT NULL AND NOT EXISTS ({sends})")


def forget_context(db: Sql, context: Mapping[str, Any]) -> None:
    """Delete the counts that are kept for these keys and values, unless a run that stays has the same."""
    stays = f"SELECT 1 FROM contexts JOIN runs ON id = run WHERE pair = :pair AND status <> '{PRUNED}'"
    for pair in index.pairs_of(context):
        db.execute(f"DELETE FROM counters WHERE pair = :pair AND NOT EXISTS ({stays})", {"pair": pair})
