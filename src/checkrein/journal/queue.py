"""Runs that are meant for a worker. The prompt waits here, so that Temporal needs to be told only the id."""

import operator
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from .._base.errors import RunConflict
from .._base.secrets import MARK, Secrets
from ..state.recorder import run_id_or_new
from ..state.state import State, fold
from ..tools.context import checked_context
from ..types.events import CANCELLED, Recorded, RunEnded, RunStarted
from ..types.messages import Prompt, user_message
from . import codec, index
from .address import Address
from .database import open_database, read, write
from .engine import Sql
from .loading import load, load_state
from .marks import alike
from .reads import find, is_held, load_events, places, row_of, started
from .writes import cancel_is_recorded, cancel_workflows_run, locked

SECRET_CONTEXT = "secret context"
"""Replaces the identity of a queued run whose context had to be redacted, and which therefore must not begin."""


class Assignment(NamedTuple):
    agent: str
    task_queue: str


class Submitted(NamedTuple):
    to: Assignment
    events: int
    was_cancelled: bool


class News(NamedTuple):
    """What has become of a run since it was last read."""

    events: list[Recorded]
    is_held: bool
    status: str


class RunQueue:
    """The part of a journal that workers and their submitters use: `journal.queue`."""

    def __init__(self, address: Address, secrets: Secrets) -> None:
        self._address, self._secrets = address, secrets

    def new_run(
        self, prompt: Prompt, run_id: str | None, context: Mapping[str, Any] | None, expected: dict[str, str]
    ) -> RunStarted:
        """What `submit` takes. `expected` is the fingerprint that the worker's agent must have."""
        message, context = user_message(prompt), checked_context(context, self._secrets)
        return self._secrets.scrub(RunStarted(run_id_or_new(run_id), "", message, context=context, agent=expected))

    async def submit(self, run_id: str, start: RunStarted | None, to: Assignment) -> Submitted:
        """Queue a new run, or mark a saved one as the workers'."""
        return await write(self._address, partial(_submit, run_id=run_id, start=start, to=to), create=start is not None)

    async def assignment(self, run_id: str) -> Assignment | None:
        """The workers that the run was given to, if it was."""
        return await read(self._address, partial(_assignment, run_id=run_id))

    async def has(self, run_id: str) -> bool:
        """Whether the journal knows of the run."""
        return bool(await read(self._address, partial(find, run_id=run_id)))

    async def saved(self, run_id: str) -> State:
        """The run's events, folded. It may have none yet."""
        async with open_database(self._address, create=False) as database:
            return await load(database, run_id)

    async def state(self, run_id: str) -> State:
        """The run as it stands, even if it has not begun."""
        state = await self.saved(run_id)
        return state if state.events else await read(self._address, partial(_state_of, run_id=run_id))

    async def news(self, run_id: str, after: int | None) -> News:
        """The run's events past the first `after`; none if that is None."""

        def look(db: Sql) -> News:
            run = row_of(db, run_id)
            is_new = after is not None and run["events"] > after
            return News(load_events(db, run_id, after or 0) if is_new else [], is_held(db, run), run["status"])

        return await read(self._address, look)

    async def cancel(self, run_id: str, *, only_once: bool = False) -> None:
        """Cancel the run. If somebody holds it, ask them to stop, and raise `RunBusy`."""
        await write(self._address, partial(cancel_workflows_run, run_id=run_id, only_once=only_once))

    async def refuse(self, run_id: str) -> None:
        """A worker will not take the run, so it is no longer listed as queued."""
        await write(self._address, partial(_refuse, run_id=run_id))

    async def unredacted(self, agent: str, statuses: Sequence[str]) -> list[str]:
        """Some of an agent's runs that have not begun, and that no worker has redacted yet."""
        return await read(self._address, partial(_unredacted, agent=agent, statuses=statuses))

    async def redact(self, run_id: str, model: str) -> None:
        """Take this journal's secrets out of a run that has not begun."""
        await write(self._address, partial(_redact, run_id=run_id, secrets=self._secrets, model=model))


def _submit(db: Sql, run_id: str, start: RunStarted | None, to: Assignment) -> Submitted:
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
        index.rebuild(db, run_id)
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


def _unredacted(db: Sql, agent: str, statuses: Sequence[str]) -> list[str]:
    query = f"""SELECT id FROM runs WHERE status IN ({places(statuses)})
        AND agent = ? AND submitted IS NOT NULL AND model IS NULL LIMIT 100"""
    return [run["id"] for run in db.execute(query, (*statuses, agent))]


def _redact(db: Sql, run_id: str, secrets: Secrets, model: str) -> None:
    """Take a worker's secrets out of a run that has not begun. Its having a model shows that this was done."""
    if (run := locked(db, run_id)) and not run["events"] and (start := started(db, run_id)):
        context = secrets.scrub(start.context)
        agent = start.agent if context == start.context else {SECRET_CONTEXT: ""}
        start = replace(start, prompt=secrets.scrub(start.prompt), context=context, agent=agent)
        update = "UPDATE runs SET submitted = ?, prompt = ?, model = ? WHERE id = ?"
        db.execute(update, (msgspec.json.encode(start), codec.excerpt(start), model, run_id))
        index.rebuild(db, run_id)


def _refuse(db: Sql, run_id: str) -> None:
    db.execute("UPDATE runs SET status = 'failed' WHERE id = ? AND events = 0", (run_id,))


def _state_of(db: Sql, run_id: str) -> State:
    """A run that was cancelled in the queue has no events, but it has a result."""
    state = load_state(db, run_id)
    if not state.events and row_of(db, run_id)["status"] == "cancelled" and (start := started(db, run_id)):
        return fold([start, RunEnded("cancelled", CANCELLED, resumable=True)])
    return state


def _assignment(db: Sql, run_id: str) -> Assignment | None:
    run = row_of(db, run_id)
    return Assignment(run["agent"], run["task_queue"]) if run["agent"] else None


def conflict(run_id: str, what: str) -> RunConflict:
    return RunConflict(
        f"The run {run_id!r} was started with another {what}. Resume it as it was, or give a new run a new id."
    )
