"""Which journal a command uses, and the agent of a run that is saved in it."""

import os
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from ..errors import SetupError
from ..events import Origin
from ..journal.address import Address, journal_address
from ..journal.database import open_database
from ..journal.engine import Sql
from ..journal.project import locate
from ..terminal import inert
from ..threads import run_blocking

T = TypeVar("T")


def journal_or_none(given: str | None) -> Address | None:
    from platformdirs import user_state_path

    name = given or os.environ.get("CHECKREIN_JOURNAL") or str(user_state_path("checkrein") / "journal.db")
    return None if name.lower() == "off" else journal_address(name)


def chosen_journal(given: str | None) -> Address:
    if journal := journal_or_none(given):
        return journal
    raise SetupError("The journal is off. Name one with --journal.")


def in_journal(journal: Address, work: Callable[[Sql], T]) -> T:
    async def ask() -> T:
        async with open_database(journal, create=False) as database:
            return await database.read(work)

    return run_blocking(ask())


def journal_option(journal: Address | None) -> str:
    """What a command that we print needs in order to find this journal."""
    return "" if journal in (None, journal_or_none(None)) else f" --journal {shlex.quote(str(journal))}"


def agent_of(origin: Origin | None, given: str | None, journal: Address | None) -> Any:
    """The agent that a run was started with, built in its project's folder, wherever that is now."""
    from .loading import load_agent

    if given:
        return load_agent(Path(given), origin.model if origin else None, journal=journal)
    if not (origin and origin.source):
        raise SetupError(
            "The run's agent was not in a file or a module's variable. Name it: --agent FILE or module:attr."
        )
    origin = locate(origin, journal if isinstance(journal, Path) else None)
    enter(origin.folder)
    return load_agent(Path(origin.source or ""), origin.model, journal=journal)


def enter(folder: str) -> None:
    """Work in a project's folder, and say so if it is not this one."""
    if folder != os.getcwd():
        print(inert(f"Using the project in {folder}."), file=sys.stderr)
        try:
            os.chdir(folder)
        except OSError as error:
            raise SetupError(f"Cannot enter the run's folder {folder}: {error.strerror}. Pass --agent.") from None
