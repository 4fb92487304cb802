"""Ties a run to its journal: picks up what is saved, and refuses what is not the same run."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from msgspec.structs import replace

from .._base.errors import SetupError
from .._base.json_schema import canonical_schema
from .._base.secrets import holds_mark
from ..journal.journal import Journal
from ..journal.origin import loading_agent, recorded
from ..journal.queue import SECRET_CONTEXT, conflict, is_same
from ..tools.context import checked_context
from ..types.events import DEFINITION_CHANGED, Origin, RunStarted, SecretRedacted, ToolWithheld
from .identity import differences, identify
from .run import Run, checked_prompt


@asynccontextmanager
async def taken_up(run: Run) -> AsyncIterator[None]:
    """Hold the run in its journal for a block, with the state that was saved there, if any."""
    if loading_agent.get():
        raise SetupError('The module starts a run when it is imported. Put that under `if __name__ == "__main__":`.')
    if run.parent:  # It is saved in its parent's record.
        yield
        return
    config, journal = run.config, run.config.journal
    if isinstance(journal, Journal):
        origin = Origin(*recorded(config.source_name, os.getcwd(), journal.address), config.source.model)
        run.start = replace(run.start, agent=identify(config), origin=origin)
    async with journal.open_run(
        run.id,
        run.start if run.start.prompt.content else None,
        lease_seconds=config.settings.lease_seconds,
        # A worker passes on cancellations itself. A second one from the journal would interrupt a finishing call.
        hears_cancel=run.suspend is None,
    ) as (log, saved, queued):
        if saved:
            _refuse_another(run, saved.started)
            run.state = saved
        elif queued:
            _start_as_queued(run, queued)
        log.attach(run.state, run.shared.listener)
        run.shared.log = log
        if queued and holds_mark(queued.prompt):  # It was redacted in the queue, where the run could not see it happen.
            run.note(run.start)
            run.note(SecretRedacted())
        yield


def _start_as_queued(run: Run, queued: RunStarted) -> None:
    if SECRET_CONTEXT in queued.agent:
        raise SetupError(f"The context of {run.id!r} held one of the agent's secrets. Give an id in its place.")
    _refuse_another(run, queued)
    context = checked_context(queued.context, run.config.secrets)
    run.start = replace(run.start, prompt=checked_prompt(run.config, queued.prompt), context=context)


def _refuse_another(run: Run, then: RunStarted) -> None:
    now, parts = run.config.secrets.scrub(run.start), differences(run.config, then)
    was_elsewhere = parts and then.origin and os.path.isabs(then.origin.folder) and then.origin.folder != os.getcwd()
    if now.prompt.content:
        parts[:0] = [part for part in ("prompt", "context", "chat") if not is_same(part, then, now)]
    if parts:
        where = f", in {then.origin.folder}" if then.origin and was_elsewhere else ""
        raise conflict(run.id, " and ".join(parts) + where)


def withhold_changed_tools(run: Run) -> None:
    """A resumed run opens its toolsets anew, but stays pinned to the definitions that the model was shown."""
    for shown in run.state.prepared.tools if run.state.prepared else ():
        tool = run.tools.tools.get(shown.name)
        if tool and tool.server and tool.name not in run.state.withheld:
            description, schema = run.config.secrets.redact(tool.description), run.config.secrets.scrub(tool.schema)
            if description != shown.description or canonical_schema(schema) != canonical_schema(shown.schema):
                run.note(ToolWithheld(tool.name, DEFINITION_CHANGED))
