"""Ties a run to its journal: takes its lease, picks up what is saved, and refuses what is not the same run."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import partial

from msgspec.structs import replace

from ..errors import JournalError, SetupError
from ..events import RunStarted, SecretRedacted
from ..identity import differences
from ..journal import submissions
from ..journal.database import Database, open_database
from ..journal.log import hold_run
from ..journal.origin import loading_agent
from ..journal.saved import load, summarise
from ..journal.writes import Lease, is_cancelled
from ..redaction import holds_mark
from .context import Run, checked_prompt
from .for_whom import checked_context
from .scripts import wind_scripts

_LISTENS_EVERY = 0.5

on_worker = ContextVar("on_worker", default=False)
"""A worker hears of a cancellation from Temporal. Hearing it twice would interrupt a call that is finishing."""


@asynccontextmanager
async def saved_in_journal(run: Run) -> AsyncIterator[None]:
    journal, is_new = run.plan.journal, bool(run.start.prompt.content)
    if loading_agent.get():
        raise SetupError('The module starts a run when it is imported. Put that under `if __name__ == "__main__":`.')
    if journal is None or run.parent or run.family.stand_in:
        yield
        return
    async with (
        open_database(journal, create=is_new) as database,
        hold_run(database, run.id, run.plan.settings.lease_seconds, run.start if is_new else None) as log,
    ):
        if not log or log.lease.events:
            saved = await load(database, run.id)
            _refuse_another(run, saved.started)
            run.state = saved
            wind_scripts(run)
        elif log.lease.is_queued and (queued := await database.read(partial(submissions.started, run_id=run.id))):
            if submissions.SECRET_CONTEXT in queued.agent:
                raise SetupError(f"The context of {run.id!r} held one of the agent's secrets. Give an id in its place.")
            _refuse_another(run, queued)
            context = checked_context(queued.context, run.plan.secrets)
            run.start = replace(run.start, prompt=checked_prompt(run.plan, queued.prompt), context=context)
        elif not is_new:
            raise SetupError(f"The run {run.id!r} stopped before its prompt was saved. Start it again.")
        if log:
            log.summarise = lambda: summarise(run.state)
            log.acknowledge = run.family.show
        run.family.log = log
        if log and log.lease.is_queued and not run.state.events and holds_mark(run.start.prompt):
            run.note(run.start)  # It was redacted in the queue, where the run could not see that happen.
            run.note(SecretRedacted())
        listens = log and log.lease.is_queued and not on_worker.get()
        async with _until_cancelled(database, log.lease) if log and listens else nullcontext():
            yield


@asynccontextmanager
async def _until_cancelled(database: Database, lease: Lease) -> AsyncIterator[None]:
    """Temporal cannot reach a workers' run that was resumed here, so its cancellation comes through the journal."""

    async def listen() -> None:
        while True:
            await asyncio.sleep(_LISTENS_EVERY)
            with suppress(JournalError):
                if await database.read(partial(is_cancelled, lease=lease)):
                    return stop.reschedule(0)

    try:
        async with asyncio.timeout(None) as stop:
            listening = asyncio.create_task(listen())
            try:
                yield
            finally:
                listening.cancel()
    except TimeoutError:  # The caller cancelled nothing, so it gets the result.
        if not stop.expired():
            raise


def _refuse_another(run: Run, then: RunStarted) -> None:
    now, parts = run.plan.secrets.scrub(run.start), differences(run.plan, then)
    was_elsewhere = parts and then.origin and os.path.isabs(then.origin.folder) and then.origin.folder != os.getcwd()
    if now.prompt.content:
        parts[:0] = [part for part in ("prompt", "context", "chat") if not submissions.is_same(part, then, now)]
    if parts:
        where = f", in {then.origin.folder}" if then.origin and was_elsewhere else ""
        raise submissions.conflict(run.id, " and ".join(parts) + where)
