"""Which journal a command uses, and the agent of a run that is saved in it."""

import os
import shlex
from pathlib import Path
from typing import Any

from ..errors import SetupError
from ..events import Origin


def default_journal() -> Path:
    from platformdirs import user_state_path

    return Path(os.path.realpath(os.environ.get("CHECKREIN_JOURNAL") or user_state_path("checkrein") / "journal.db"))


def chosen_journal(given: str | None) -> Path:
    return Path(os.path.realpath(os.path.expanduser(given))) if given else default_journal()


def journal_option(journal: Path | None) -> str:
    """What a command that we print needs in order to find this journal."""
    return "" if journal in (None, default_journal()) else f" --journal {shlex.quote(str(journal))}"


def agent_of(origin: Origin | None, given: str | None, journal: Path | None) -> Any:
    """The agent that a run was started with, built in the folder that it was started in."""
    from .loading import load_agent

    if given:
        return load_agent(Path(given), origin.model if origin else None, journal=journal)
    if not (origin and origin.source):
        raise SetupError(
            "The run's agent was not in a file or a module's variable. Name it: --agent FILE or module:attr."
        )
    try:
        os.chdir(origin.folder)
    except OSError as error:
        raise SetupError(f"Cannot enter the run's folder {origin.folder}: {error.strerror}. Pass --agent.") from None
    return load_agent(Path(origin.source), origin.model, journal=journal)
