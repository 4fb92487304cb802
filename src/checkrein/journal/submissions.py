"""Runs that are meant for a worker. The prompt waits here, so that Temporal needs to be told only the id."""

from typing import NamedTuple

import msgspec

from ..errors import RunConflict
from ..events import RunStarted
from . import codec
from .engine import Sql
from .store import checked_id, find, load, row_of


class Assignment(NamedTuple):
    agent: str
    task_queue: str


def submit(db: Sql, run_id: str, start: RunStarted | None, to: Assignment) -> tuple[Assignment, int]:
    """Queue a new run, or mark a saved one. Gives where it belongs, and how many events it has."""
    db.lock(f"run {checked_id(run_id)}")
    run = (find if start else row_of)(db, run_id, to_change=True)
    if start and run and (earlier := started(db, run_id)) and earlier.prompt != start.prompt:
        raise conflict(run_id, "prompt")
    if start and not (run and run["events"]):
        db.execute(
            """INSERT INTO runs (id, created, updated, status, prompt, agent, task_queue, submitted)
            VALUES (:id, :now, :now, 'queued', :prompt, :agent, :task_queue, :start)
            ON CONFLICT (id) DO UPDATE SET agent = :agent, task_queue = :task_queue, submitted = :start""",
            {"id": run_id, "now": db.now, "prompt": codec.excerpt(start), "start": msgspec.json.encode(start)}
            | to._asdict(),
        )
        return to, 0
    if run["agent"] not in (None, to.agent):
        raise conflict(run_id, "agent")
    # It stays on its queue, where it may still have a workflow.
    to = Assignment(to.agent, run["task_queue"] or to.task_queue)
    db.execute("UPDATE runs SET agent = ?, task_queue = ? WHERE id = ?", (*to, run_id))
    return to, run["events"]


def assignment(db: Sql, run_id: str) -> Assignment | None:
    run = row_of(db, run_id)
    return Assignment(run["agent"], run["task_queue"]) if run["agent"] else None


def started(db: Sql, run_id: str) -> RunStarted | None:
    """The run's first event or, while it is queued, as much of it as its submitter knew."""
    if row_of(db, run_id)["events"]:
        return first if isinstance(first := load(db, run_id)[0], RunStarted) else None
    (row,) = db.execute("SELECT submitted FROM runs WHERE id = ?", (run_id,))
    return msgspec.json.decode(row["submitted"], type=RunStarted) if row["submitted"] else None


def conflict(run_id: str, what: str) -> RunConflict:
    return RunConflict(
        f"The run {run_id!r} was started with another {what}. Resume it as it was, or give a new run a new id."
    )
