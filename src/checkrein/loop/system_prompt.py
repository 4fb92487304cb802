"""The agent's own part of a run's system prompt. It is settled once, and a saved run keeps it."""

from .._base.concurrency import call_user_code
from .._base.errors import SetupError
from ..journal.export import without_folders
from ..tools.context import current_run
from ..tools.nesting import Scope
from ..types.events import RequestPrepared, SecretRedacted
from .run import Run


async def own_system(run: Run) -> str:
    config, written = run.agent, run.agent.system or ""
    if (prepared := run.state.prepared) is not None:
        saved = _saved(prepared, config.output_tool.instruction)
        # If only the folders of skills differ, the project has moved, and the old ones are of no use.
        if without_folders(saved) != without_folders(config.secrets.redact(written)):
            return saved
    elif callable(function := config.settings.system):
        async with Scope(run.context):
            text = await call_user_code(function, current_run.get())
        if not isinstance(text, str | None):
            raise SetupError(f"The `system` function must return text; it returned a {type(text).__name__}.")
        written = "\n\n".join(filter(None, [written, text]))
    if (clean := config.secrets.scrub(written)) != written and not run.state.redacted:
        run.note(SecretRedacted())
    return clean


def _saved(prepared: RequestPrepared, instruction: str | None) -> str:
    if prepared.own_system is not None:
        return prepared.own_system
    whole = prepared.system or ""  # In format 1 it ends with the instruction on how to finish.
    return (
        whole.removesuffix(instruction).removesuffix("\n\n") if instruction and whole.endswith(instruction) else whole
    )
