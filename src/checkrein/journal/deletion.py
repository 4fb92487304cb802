"""Chooses the runs that `Journal.delete` takes. They are marked in one transaction, and erased as pruned runs are."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from .._base.errors import RunBusy
from ..types.events import RunStarted
from . import counters, index, reads
from .engine import Sql
from .reads import PRUNED, each_of
from .search import Search
from .writes import cleared_prefix


@dataclass(frozen=True)
class Selection:
    """Exactly one of these is given."""

    context: Mapping[str, Any]
    chat: str | None
    run_id: str | None


def count(db: Sql, selection: Selection) -> int:
    """How many runs `mark` would take."""
    return len(_Choice(db, selection, locks=False).runs())


def mark(db: Sql, selection: Selection) -> int:
    """Hide the runs, and give their number. If one is being held, none is hidden."""
    runs = _Choice(db, selection, locks=True).runs()
    if held := sorted(run_id for run_id, run in runs.items() if reads.is_held(db, run)):
        raise RunBusy(
            f"Nothing was deleted, because the run {held[0]!r} is in progress. Wait for it or cancel it, and try again."
        )
    # A holder whose lease has run out may be alive. Without the lease, it can write nothing back.
    each_of(db, f"UPDATE runs SET status = '{PRUNED}', lease = NULL, chat = NULL WHERE id IN ({{}}) RETURNING id", runs)
    counters.forget_context(db, selection.context)
    counters.forget_closed(db)
    return len(runs)


class _Choice:
    def __init__(self, db: Sql, selection: Selection, *, locks: bool) -> None:
        self._db, self._selection, self._search = db, selection, Search(db)
        self._locking = " FOR UPDATE" * locks
        self._rows: dict[str, Any] = {}

    def runs(self) -> dict[str, Any]:
        """The selected runs, the runs that their tools started, and every run that holds a copy of any of them."""
        context = self._selection.context
        self._follow(self._search.matching(context) if context else self._named(), self._started_by)
        holders = self._search.matching(context, in_copies=True) if context else set()
        self._follow(holders | self._holders_of(set(self._rows)), self._holders_of)
        return self._rows

    def _named(self) -> set[str]:
        if (chat := self._selection.chat) is None:
            return {reads.checked_id(self._selection.run_id or "")}
        sends = self._db.execute("SELECT id FROM runs WHERE chat = ?", (reads.checked_id(chat),)).fetchall()
        prefix = cleared_prefix(chat)
        query = "SELECT id FROM runs WHERE chat IS NOT NULL AND substr(chat, 1, ?) = ?"
        cleared = self._db.execute(query, (len(prefix), prefix)).fetchall()
        # Long ids may share the prefix.
        sends += [run for run in cleared if not (start := self._start(run["id"])) or start.chat == chat]
        return {run["id"] for run in sends}

    def _follow(self, ids: set[str], related: Callable[[set[str]], set[str]]) -> None:
        """Take these runs and all that they lead to. Each is locked first, so that it gains no send unseen."""
        query = f"""SELECT id, chat, rowid AS position, holder, held_until FROM runs
            WHERE status <> '{PRUNED}' AND id IN ({{}}){self._locking}"""
        while rows := {run["id"]: run for run in each_of(self._db, query, sorted(ids - self._rows.keys()))}:
            self._rows |= rows
            ids = related(set(rows)) | self._later_sends(list(rows.values()))

    def _later_sends(self, runs: list[Any]) -> set[str]:
        """A send is built on those before it, and may repeat what they said."""
        first = {run["chat"]: run["position"] for run in sorted(runs, key=lambda run: -run["position"]) if run["chat"]}
        sends = each_of(self._db, "SELECT id, chat, rowid AS position FROM runs WHERE chat IN ({})", first)
        return {send["id"] for send in sends if send["position"] > first[send["chat"]]}

    def _started_by(self, ids: set[str]) -> set[str]:
        links = self._search.links(outer=ids)
        return {link.inner for link in links if link.was_started_there and not self._is_for_another(link.inner)}

    def _is_for_another(self, run_id: str) -> bool:
        """Whether the run's context gives another value to a key of the filter."""
        wanted = self._selection.context
        start = self._start(run_id) if wanted else None
        own = {key: value for key, value in start.context.items() if key in wanted} if start else {}
        return not index.pairs_of(own) <= index.pairs_of(wanted)

    def _start(self, run_id: str) -> RunStarted | None:
        try:
            return reads.started(self._db, run_id)
        except reads.DamagedRun:  # Damage must not keep a run from being deleted.
            return None

    def _holders_of(self, ids: set[str]) -> set[str]:
        return {link.outer for link in self._search.links(inner=ids)}
