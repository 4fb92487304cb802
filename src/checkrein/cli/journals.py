"""Which journal a command uses, and the agent of a run that is saved in it."""

import os
import shlex
from pathlib import Path
from typing import Any

from ..errors import SetupError
from ..events import Origin


def journal_or_none(given: str | None) -> Path | None:
    from platformdirs import user_state_path

    name = given or os.environ.get("CHECKREIN_JOURNAL") or str(user_state_path("checkrein") / "journal.db")
    return None if name.lower() == "off" else Path(os.path.realpath(os.path.expanduser(name)))


def chosen_journal(given: str | None) -> Path:
    if path := journal_or_none(given):
        return path
    raise SetupError("The journal is off. Name one with --journal.")


def journal_option(journal: Path | None) -> str:
    """What a command that we print needs in order to find this journal."""
    return "" if journal in (None, journal_or_none(None)) else f" --journal {shlex.quote(str(journal))}"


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
