"""Runs that are meant for a worker. The prompt waits here, so that Temporal needs to be told only the id."""

from typing import NamedTuple

import msgspec

from ..errors import RunConflict
from ..events import CANCELLED, RunEnded, RunStarted
from ..run.state import State, fold
from . import codec
from .engine import Sql
from .saved import load_state
from .store import checked_id, find, first_event, row_of


class Assignment(NamedTuple):
    agent: str
    task_queue: str


class Submitted(NamedTuple):
    to: Assignment
    events: int
    was_cancelled: bool


def submit(db: Sql, run_id: str, start: RunStarted | None, to: Assignment) -> Submitted:
    """Queue a new run, or mark a saved one as the workers'."""
    db.lock(f"run {checked_id(run_id)}")
    run = (find if start else row_of)(db, run_id, to_change=True)
    if start and run and (earlier := started(db, run_id)):
        for part in ("prompt", "context"):
            if getattr(earlier, part) != getattr(start, part):
                raise conflict(run_id, part)
    if start and not (run and run["events"]):
        db.execute(
            """INSERT INTO runs (id, created, updated, status, prompt, agent, task_queue, submitted)
            VALUES (:id, :now, :now, 'queued', :prompt, :agent, :task_queue, :start)
            ON CONFLICT (id) DO UPDATE
            SET status = 'queued', agent = :agent, task_queue = :task_queue, submitted = :start""",
            {"id": run_id, "now": db.now, "prompt": codec.excerpt(start), "start": msgspec.json.encode(start)}
            | to._asdict(),
        )
        return Submitted(to, 0, bool(run) and run["status"] == "cancelled")
    if run["agent"] not in (None, to.agent):
        raise conflict(run_id, "agent")
    # It stays on its queue, where it may still have a workflow.
    to = Assignment(to.agent, run["task_queue"] or to.task_queue)
    status = run["status"] if run["events"] else "queued"
    db.execute("UPDATE runs SET agent = ?, task_queue = ?, status = ? WHERE id = ?", (*to, status, run_id))
    return Submitted(to, run["events"], run["status"] == "cancelled")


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
