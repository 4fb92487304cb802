"""`checkrein runs` and `checkrein show`."""

import json
import sys
from datetime import datetime

import msgspec

from .._base.concurrency import run_blocking
from .._base.errors import NoJournal
from .._base.text import escape_controls, json_for_stdout
from .journals import chosen_journal, journal_option
from .page import page
from .timeline import rows_of
from .view import brief, describe_waits, dollars


def list_runs(journal: str | None, most: int, status: str | None, *, as_json: bool) -> None:
    try:
        runs = chosen_journal(journal).runs_sync(status=status, limit=most)
    except NoJournal:
        if journal:
            raise
        runs = []
    if as_json:
        print(json_for_stdout(json.dumps(runs)))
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
    print(escape_controls("\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in table)))


def prune_runs(journal: str | None, days: float, *, unfinished: bool) -> None:
    print(f"Runs deleted: {chosen_journal(journal).prune_sync(days, unfinished=unfinished):,}.", file=sys.stderr)


def verify(run_id: str, journal: str | None) -> int:
    about, _, problem, _ = run_blocking(chosen_journal(journal).inspect(run_id))
    last_hash = about["last_hash"]
    print(
        escape_controls(f"The chain is broken. {problem}")
        if problem
        else f"The chain is whole. Its last hash is {last_hash}."
    )
    return 1 if problem else 0


def show(run_id: str, journal: str | None, form: str) -> None:
    path = chosen_journal(journal)
    about, events, problem, state = run_blocking(path.inspect(run_id))
    waits = state.waits() if state else []
    if form == "json":
        more = {"usage": state and state.spending.usage, "broken": problem, "waiting_for": waits, "events": events}
        print(json_for_stdout(msgspec.json.encode({"run_id": run_id, **about, **more}).decode()))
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
    print(escape_controls("\n".join([f"Run {run_id}", *lines])))


def _when(at: float) -> str:
    return f"{datetime.fromtimestamp(at):%Y-%m-%d %H:%M:%S}"
