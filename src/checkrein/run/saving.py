"""Ties a run to its journal: takes its lease, picks up what is saved, and refuses what is not the same run."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from msgspec.structs import replace

from ..errors import SetupError
from ..events import RunStarted
from ..identity import safeguards
from ..journal import submissions
from ..journal.database import open_database
from ..journal.log import hold_run
from ..journal.origin import loading_agent
from ..journal.saved import load, summarise
from .context import Run, checked_prompt
from .for_whom import checked_context
from .scripts import wind_scripts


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
            _refuse_another(run, queued)
            context = checked_context(queued.context, run.plan.secrets)
            run.start = replace(run.start, prompt=checked_prompt(run.plan, queued.prompt), context=context)
        elif not is_new:
            raise SetupError(f"The run {run.id!r} stopped before its prompt was saved. Start it again.")
        if log:
            log.summarise = lambda: summarise(run.state)
            log.acknowledge = run.family.show
        run.family.log = log
        yield


def _refuse_another(run: Run, then: RunStarted) -> None:
    now = run.plan.secrets.scrub(run.start)
    ours = now.agent | safeguards(run.plan)
    differences = [part for part in then.agent if ours.get(part) != then.agent[part]]
    if now.prompt.content:
        differences[:0] = [part for part in ("prompt", "context", "chat") if getattr(now, part) != getattr(then, part)]
    if differences:
        where = f", in {then.origin.folder}" if then.origin and "root folder" in differences else ""
        raise submissions.conflict(run.id, " and ".join(differences) + where)
