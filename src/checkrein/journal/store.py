"""What the journal keeps, in SQL. Each function runs inside a transaction on the database's thread."""

import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from sqlite3 import Connection
from typing import Any

import msgspec

from ..errors import ChatBusy, JournalError, RunBusy, RunConflict, SetupError, did_you_mean
from ..events import Predecessor, Recorded, RunStarted
from . import codec
from .holder import is_dead, this_process

_SUMMARY = "id, status, created, updated, model, prompt, turns, tokens, cost_usd, chat, holder, held_until"


@dataclass
class Lease:
    """The right to add to a run. Only its database's thread changes it."""

    run_id: str
    epoch: int
    seconds: float
    events: int
    last_hash: str


def claim(db: Connection, run_id: str, seconds: float, start: RunStarted | None) -> Lease | None:
    """Take the run's lease; None if the run is over for good, and so needs none. With `start`, it may be new."""
    now = time.time()
    known = db.execute("SELECT * FROM runs WHERE id = ?", (run_id,)).fetchone()
    if start and not (known and (known["events"] or _is_held(known))):
        if start.chat and _last_of_idle_chat(db, start.chat) != start.after:
            raise ChatBusy(f"The chat {start.chat!r} has just had another send. Send again.")
        db.execute(
            "REPLACE INTO runs (id, created, updated, chat, epoch) VALUES (?, ?, ?, ?, ?)",
            (run_id, now, now, start.chat, known["epoch"] if known else 0),
        )
    run = _row(db, run_id)
    if run["is_final"]:
        return None
    if _is_held(run):
        raise RunBusy(
            f"The run {run_id!r} is in use by process {run['holder'].split()[0]} on {run['holder'].split()[2]}. "
            f"If that has stopped, its lease ends in {run['held_until'] - now:.0f} s."
        )
    if run["events"] and run["chat"] and (last := _last_of_idle_chat(db, run["chat"])) and last.run_id != run_id:
        raise RunConflict(f"The run {run_id!r} cannot go on: its chat has since moved on to {last.run_id!r}.")
    db.execute(
        "UPDATE runs SET holder = ?, epoch = epoch + 1, held_until = ? WHERE id = ?",
        (this_process(), now + seconds, run_id),
    )
    return Lease(run_id, run["epoch"] + 1, seconds, run["events"], run["last_hash"])


def renew(db: Connection, lease: Lease) -> bool:
    """Whether the lease is still ours."""
    values = (time.time() + lease.seconds, lease.run_id, lease.epoch)
    return bool(
        db.execute("UPDATE runs SET held_until = ? WHERE id = ? AND epoch = ? AND holder IS NOT NULL", values).rowcount
    )


def release(db: Connection, lease: Lease) -> None:
    db.execute("UPDATE runs SET holder = NULL WHERE id = ? AND epoch = ?", (lease.run_id, lease.epoch))
    db.execute("DELETE FROM runs WHERE id = ? AND epoch = ? AND events = 0", (lease.run_id, lease.epoch))


def append(db: Connection, lease: Lease, events: Sequence[Recorded], summary: dict[str, Any]) -> None:
    if not renew(db, lease):
        raise RunBusy(f"Another process has taken over the run {lease.run_id!r}, so this one has stopped.")
    for event in events:
        body, blobs = codec.encode(event)
        lease.events += 1
        lease.last_hash = codec.link(lease.run_id, lease.events, lease.last_hash, body)
        db.execute(
            "INSERT INTO events VALUES (?, ?, ?, ?)", (lease.run_id, lease.events, body.decode(), lease.last_hash)
        )
        for name, data in blobs.items():
            db.execute("INSERT INTO blobs VALUES (?, ?) ON CONFLICT DO NOTHING", (name, data))
            db.execute("INSERT INTO blob_uses VALUES (?, ?) ON CONFLICT DO NOTHING", (lease.run_id, name))
    columns = {**summary, "updated": time.time(), "events": lease.events, "last_hash": lease.last_hash}
    assignments = ", ".join(f"{name} = ?" for name in columns)
    db.execute(f"UPDATE runs SET {assignments} WHERE id = ?", (*columns.values(), lease.run_id))


def load(db: Connection, run_id: str, *, verified: bool = True) -> list[Recorded]:
    """A run's events. Nothing is resumed from a broken chain: a lost event could mean a repeated effect."""
    if verified and (problem := first_break(db, run_id)):
        raise JournalError(f"The record of the run {run_id!r} is damaged. {problem}")
    _row(db, run_id)
    try:
        return [codec.decode(_bytes(row["body"]), lambda name: _blob(db, name)) for row in _events(db, run_id)]
    except (ValueError, LookupError, TypeError) as error:
        raise JournalError(f"An event of the run {run_id!r} cannot be read ({error}). Try `show --verify`.") from None


def first_break(db: Connection, run_id: str) -> str | None:
    """Where the hash chain first fails, in words; None if it holds."""
    run, previous, number = _row(db, run_id), "", 0
    for number, row in enumerate(_events(db, run_id), 1):
        if row["number"] != number:
            return f"Event {number} is missing."
        if row["hash"] != codec.link(run_id, number, previous, body := _bytes(row["body"])):
            return f"Event {number}{_kind_of(body)} does not match its hash."
        if b'"large"' in body and any(codec.digest(_blob(db, name)) != name for name in codec.blob_names(body)):
            return f"Event {number}{_kind_of(body)} has a large value that does not match its hash."
        previous = row["hash"]
    if (number, previous) != (run["events"], run["last_hash"]):
        return f"Event {min(number, run['events']) + 1} is missing, or was added later."
    return None


def summary(db: Connection, run_id: str) -> dict[str, Any]:
    run = _row(db, run_id)
    return _summarised(run) | {"last_hash": run["last_hash"]}


def recent(db: Connection, most: int, status: str | None) -> list[dict[str, Any]]:
    """Newest first."""
    stored = "running" if status == "interrupted" else status
    rows = db.execute(f"SELECT {_SUMMARY} FROM runs WHERE ? IN (status, '') ORDER BY created DESC", (stored or "",))
    found = (run for run in map(_summarised, rows) if status in (None, run["status"]))
    return [run for run, _ in zip(found, range(most), strict=False)]


def last_of_chat(db: Connection, chat: str) -> Predecessor | None:
    query = "SELECT id, events FROM runs WHERE chat = ? AND events > 0 ORDER BY rowid DESC LIMIT 1"
    row = db.execute(query, (chat,)).fetchone()
    return Predecessor(*row) if row else None


def _last_of_idle_chat(db: Connection, chat: str) -> Predecessor | None:
    newest = db.execute("SELECT * FROM runs WHERE chat = ? ORDER BY rowid DESC LIMIT 1", (chat,)).fetchone()
    if newest and _is_held(newest):
        raise ChatBusy(f"The chat {chat!r} is in the middle of the send {newest['id']!r}.")
    return last_of_chat(db, chat)


def clear_chat(db: Connection, chat: str) -> None:
    """Its sends stay on the record, and together, but under another name."""
    _last_of_idle_chat(db, chat)
    db.execute("UPDATE runs SET chat = ? WHERE chat = ?", (f"{chat} (cleared {uuid.uuid4().hex[:8]})", chat))


def prune(db: Connection, before: float, *, unfinished: bool) -> int:
    """Delete old runs. One that is in use stays, as does a chat any of whose sends stays."""
    followed = "EXISTS (SELECT 1 FROM runs AS later WHERE later.chat = runs.chat AND later.rowid > runs.rowid)"
    in_use = "holder IS NOT NULL AND held_until > :now"
    kept = f"updated >= :before OR ({in_use}) OR NOT (is_final OR :unfinished OR {followed})"
    chats = f"SELECT chat FROM runs WHERE chat IS NOT NULL AND ({kept})"
    old = f"SELECT id FROM runs WHERE NOT ({kept}) AND (chat IS NULL OR chat NOT IN ({chats}))"
    values = {"before": before, "now": time.time(), "unfinished": unfinished}
    db.execute(f"DELETE FROM events WHERE run IN ({old})", values)
    db.execute(f"DELETE FROM blob_uses WHERE run IN ({old})", values)
    db.execute("DELETE FROM blobs WHERE hash NOT IN (SELECT hash FROM blob_uses)")
    return db.execute(f"DELETE FROM runs WHERE id IN ({old})", values).rowcount


def _row(db: Connection, run_id: str) -> Any:
    if row := db.execute("SELECT * FROM runs WHERE id = ?", (run_id,)).fetchone():
        return row
    latest = [run["id"] for run in recent(db, 200, None)]
    raise SetupError(f"The journal has no run {run_id!r}.{did_you_mean(run_id, latest)}")


def _is_held(run: Any) -> bool:
    return bool(run["holder"]) and run["held_until"] > time.time() and not is_dead(run["holder"])


def _summarised(run: Any) -> dict[str, Any]:
    shown = {name: run[name] for name in _SUMMARY.split(", ")[:-2]}
    return shown | {"status": "interrupted"} if run["status"] == "running" and not _is_held(run) else shown


def _events(db: Connection, run_id: str) -> Any:
    return db.execute("SELECT number, body, hash FROM events WHERE run = ? ORDER BY number", (run_id,))


def _blob(db: Connection, name: str) -> bytes:
    row = db.execute("SELECT data FROM blobs WHERE hash = ?", (name,)).fetchone()
    return _bytes(row["data"]) if row else b""


def _bytes(value: Any) -> bytes:
    return value if isinstance(value, bytes) else str(value).encode()


def _kind_of(body: bytes) -> str:
    try:
        return f" ({msgspec.json.decode(body)['event']['type']})"
    except (ValueError, LookupError, TypeError):
        return ""
