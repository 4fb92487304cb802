"""Which journal a command uses."""

import os
import shlex

from .._base.errors import SetupError
from ..journal.journal import Journal


def journal_or_none(given: str | None) -> Journal | None:
    from platformdirs import user_state_path

    name = given or os.environ.get("CHECKREIN_JOURNAL") or str(user_state_path("checkrein") / "journal.db")
    return None if name.lower() == "off" else Journal(name)


def chosen_journal(given: str | None) -> Journal:
    if journal := journal_or_none(given):
        return journal
    raise SetupError("The journal is off. Name one with --journal.")


def journal_option(journal: Journal | None) -> str:
    """What a command that we print needs in order to find this journal."""
    return f" --journal {shlex.quote(str(journal.address))}" if journal and journal != journal_or_none(None) else ""
