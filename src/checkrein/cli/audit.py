"""`checkrein runs` and `checkrein show`."""

import json
import sys
from datetime import datetime
from functools import partial
from typing import Any, get_args

import msgspec

from ..errors import NoJournal, SetupError, did_you_mean
from ..events import Status
from ..journal import saved, store
from ..journal.database import open_database
from ..journal.engine import Sql
from ..journal.pruning import prune
from ..run.state import State
from ..terminal import inert, inert_json
from ..threads import run_blocking
from .journals import chosen_journal, in_journal, journal_option
from .page import page
from .timeline import rows_of
from .view import brief, describe_waits, dollars


def list_runs(journal: str | None, most: int, status: str | None, *, as_json: bool) -> None:
    statuses = [*get_args(Status), "queued", "running", "interrupted", "cleared"]
    if status and (status := status.lower()) not in statuses:
        raise SetupError(f"There is no status {status!r}.{did_you_mean(status, statuses)}")
    try:
        runs = in_journal(chosen_journal(journal), partial(store.recent, most=most, status=status))
    except NoJournal:
        if journal:
            raise
        runs = []
    if as_json:
        print(inert_json(json.dumps(runs)))
        return
    table = [
        [
            brief(run["id"]),
            run["status"],
            _when(run["created"]),
            str(run["turns"] or 0),
            dollars(run["cost_usd"]),
            brief(run["chat"] or ""),
            brief(run["prompt"] or "")[:50],
        ]
        for run in runs
    ]
    if not table:
        print("No runs.", file=sys.stderr)
        return
    table.insert(0, ["ID", "STATUS", "STARTED", "TURNS", "COST", "CHAT", "PROMPT"])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    print(inert("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)))


def prune_runs(journal: str | None, days: float, *, unfinished: bool) -> None:
    async def work() -> int:
        async with open_database(chosen_journal(journal), create=False) as database:
            return await prune(database, days * 86_400, unfinished=unfinished)

    print(f"Runs deleted: {run_blocking(work()):,}.", file=sys.stderr)


def _examined(db: Sql, run_id: str) -> tuple[dict[str, Any], store.Record, State | None]:
    about, record = store.summary(db, run_id), store.examine(db, run_id)
    if not (record.events or record.broken):
        raise SetupError(f"The run {run_id!r} is {about['status']}, and has no events yet.")
    # A damaged run is the one to look at, but its events may not fold.
    return about, record, None if record.broken else saved.load_state(db, run_id)


def verify(run_id: str, journal: str | None) -> int:
    about, (_, problem), _ = in_journal(chosen_journal(journal), partial(_examined, run_id=run_id))
    last_hash = about["last_hash"]
    print(inert(f"The chain is broken. {problem}") if problem else f"The chain is whole. Its last hash is {last_hash}.")
    return 1 if problem else 0


def show(run_id: str, journal: str | None, form: str) -> None:
    path = chosen_journal(journal)
    about, (events, problem), state = in_journal(path, partial(_examined, run_id=run_id))
    waits = state.waits() if state else []
    if form == "json":
        more = {"usage": state and state.spending.usage, "broken": problem, "waiting_for": waits, "events": events}
        print(inert_json(msgspec.json.encode({"run_id": run_id, **about, **more}).decode()))
        return
    spent = f"{about['turns']} turns · {about['tokens']:,} tokens · {dollars(about['cost_usd'])}"
    lines = [f"{about['status']} · {about['model']} · {_when(about['created'])} · {spent}"]
    lines += [f"The hash chain is broken. {problem}"] if problem else []
    if form == "html":
        print(page(f"Run {run_id}", lines, rows_of(events)), end="")
        return
    for row in rows_of(events):
        detail = row.detail if row.tone == "wait" else brief(row.detail)  # What a person must judge is shown whole.
        indent = " " * (16 + 2 * row.depth)
        lines.append(f"{row.number:4} {row.seconds:8.2f}s  {'  ' * row.depth}{brief(row.title)}")
        lines += [f"{indent}  {line}" for line in detail.split("\n") if detail]
    if about["status"] not in ("running", "cleared") and waits:
        lines += ["", describe_waits(waits, run_id, journal_option(path), " --temporal ADDRESS" * bool(about["agent"]))]
    print(inert("\n".join([f"Run {run_id}", *lines])))


def _when(at: float) -> str:
    return f"{datetime.fromtimestamp(at):%Y-%m-%d %H:%M:%S}"
