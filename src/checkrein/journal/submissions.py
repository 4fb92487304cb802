"""Runs that are meant for a worker. The prompt waits here, so that Temporal needs to be told only the id."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from ..errors import RunConflict
from ..events import CANCELLED, RunEnded, RunStarted
from ..redaction import MARK, Secrets
from ..run.state import State, fold
from . import codec
from .engine import Sql
from .marks import alike
from .saved import load_state
from .store import first_event, places, row_of
from .writes import cancel_is_recorded, locked

SECRET_CONTEXT = "secret context"
"""Replaces the identity of a queued run whose context had to be redacted, and which therefore must not begin."""


class Assignment(NamedTuple):
    agent: str
    task_queue: str


class Submitted(NamedTuple):
    to: Assignment
    events: int
    was_cancelled: bool


def submit(db: Sql, run_id: str, start: RunStarted | None, to: Assignment) -> Submitted:
    """Queue a new run, or mark a saved one as the workers'."""
    run: Any = locked(db, run_id) or (None if start else row_of(db, run_id))
    if start and run and (earlier := started(db, run_id)):
        for part in ("prompt", "context"):
            if not is_same(part, earlier, start):
                raise conflict(run_id, part)
        # What is queued stays, since a worker may have redacted it further.
        start = replace(start, prompt=earlier.prompt) if _marks(earlier) > _marks(start) else start
    was_cancelled = bool(run) and (run["status"] == "cancelled" or cancel_is_recorded(db, run_id))
    if start and not (run and run["events"]):
        db.execute(
            """INSERT INTO runs (id, created, updated, status, prompt, agent, task_queue, submitted)
            VALUES (:id, :now, :now, 'queued', :prompt, :agent, :task_queue, :start)
            ON CONFLICT (id) DO UPDATE
            SET status = 'queued', prompt = :prompt, agent = :agent, task_queue = :task_queue, submitted = :start,
                model = NULL, cancel_is_recorded = FALSE""",
            {"id": run_id, "now": db.now, "prompt": codec.excerpt(start), "start": msgspec.json.encode(start)}
            | to._asdict(),
        )
        return Submitted(to, 0, was_cancelled)
    if run["agent"] not in (None, to.agent):
        raise conflict(run_id, "agent")
    # It stays on its queue, where it may still have a workflow.
    to = Assignment(to.agent, run["task_queue"] or to.task_queue)
    status = run["status"] if run["events"] else "queued"
    update = "UPDATE runs SET agent = ?, task_queue = ?, status = ?, cancel_is_recorded = FALSE WHERE id = ?"
    db.execute(update, (*to, status, run_id))
    return Submitted(to, run["events"], was_cancelled)


def is_same(part: str, then: RunStarted, now: RunStarted) -> bool:
    """A submitter, a worker and an earlier release may each know other secrets. A context never holds one."""
    compare = operator.eq if part == "context" else alike
    return bool(compare(getattr(then, part), getattr(now, part)))


def _marks(start: RunStarted) -> int:
    return start.prompt.text.count(MARK)


def unredacted(db: Sql, agent: str, statuses: Sequence[str]) -> list[str]:
    """Some of an agent's runs that have not begun, and that no worker has redacted yet."""
    query = f"""SELECT id FROM runs WHERE status IN ({places(statuses)})
        AND agent = ? AND submitted IS NOT NULL AND model IS NULL LIMIT 100"""
    return [run["id"] for run in db.execute(query, (*statuses, agent))]


def redact(db: Sql, run_id: str, secrets: Secrets, model: str) -> None:
    """Take a worker's secrets out of a run that has not begun. Its having a model shows that this was done."""
    if (run := locked(db, run_id)) and not run["events"] and (start := started(db, run_id)):
        context = secrets.scrub(start.context)
        agent = start.agent if context == start.context else {SECRET_CONTEXT: ""}
        start = replace(start, prompt=secrets.scrub(start.prompt), context=context, agent=agent)
        update = "UPDATE runs SET submitted = ?, prompt = ?, model = ? WHERE id = ?"
        db.execute(update, (msgspec.json.encode(start), codec.excerpt(start), model, run_id))


def refuse(db: Sql, run_id: str) -> None:
    """A worker will not take the run, so it is no longer listed as queued."""
    db.execute("UPDATE runs SET status = 'failed' WHERE id = ? AND events = 0", (run_id,))


def state_of(db: Sql, run_id: str) -> State:
    """A run that was cancelled in the queue has no events, but it has a result."""
    state = load_state(db, run_id)
    if not state.events and row_of(db, run_id)["status"] == "cancelled" and (start := started(db, run_id)):
        return fold([start, RunEnded("cancelled", CANCELLED, resumable=True)])
    return state


def assignment(db: Sql, run_id: str) -> Assignment | None:
    run = row_of(db, run_id)
    return Assignment(run["agent"], run["task_queue"]) if run["agent"] else None


def started(db: Sql, run_id: str) -> RunStarted | None:
    """The run's first event or, while it is queued, as much of it as its submitter knew."""
    if row_of(db, run_id)["events"]:
        return first if isinstance(first := first_event(db, run_id), RunStarted) else None
    (row,) = db.execute("SELECT submitted FROM runs WHERE id = ?", (run_id,))
    return msgspec.json.decode(row["submitted"], type=RunStarted) if row["submitted"] else None


def conflict(run_id: str, what: str) -> RunConflict:
    return RunConflict(
        f"The run {run_id!r} was started with another {what}. Resume it as it was, or give a new run a new id."
    )
