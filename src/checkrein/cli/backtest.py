"""`checkrein backtest`."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import msgspec

from .._base.text import escape_controls, json_for_stdout, shown_arguments
from ..config.agent_file import offline
from ..types.backtest import Backtest
from .journals import chosen_journal
from .loading import journal_of, load_for_inspection, parse_context
from .view import brief

_THEN = {
    "ok": "it was made",
    "error": "it was made, and failed",
    "unknown": "it may have taken effect",
    "not_run": "it was not made",
    "waiting": "it still waits",
}


def backtest_file(file: Path, journal: str | None, context: str | None, *, all_agents: bool, as_json: bool) -> None:
    wanted = parse_context(context)
    offline.set(True)  # Nothing is contacted, so the variables that hold keys and tokens need not be set.
    agent = load_for_inspection(file)
    chosen = (None if journal else journal_of(agent)) or chosen_journal(journal)
    report = agent.backtest_sync(journal=chosen, context=wanted, all_agents=all_agents)
    if as_json:
        print(json_for_stdout(msgspec.json.encode(report).decode()))
    else:
        print(escape_controls("\n".join(_lines(report))))


def _lines(report: Backtest) -> Iterator[str]:
    for it in report.findings:
        when = datetime.fromtimestamp(it.at).astimezone().strftime("%Y-%m-%d %H:%M")
        yield f"{it.action:4}  {brief(it.run_id)}  {brief(it.call)}  {when}"
        yield f"      {it.tool} {brief(shown_arguments(it.arguments))}"
        yield f"      Rule: {' '.join(it.rule.split())}"
        if it.reason:
            yield f"      Reason: {brief(it.reason)}"
        decision = "" if it.approved is None else f"a person {'approved' if it.approved else 'denied'} it, and "
        yield f"      Then: {decision}{_THEN[it.outcome]}\n"
    if report.rules:
        yield "  ASK   DENY  RULE"
    for rule in report.rules:
        yield f"{rule.asked:5}  {rule.denied:5}  {', '.join(rule.tool)}: {' '.join(rule.rule.split())}"
    asked = sum(it.action == "ask" for it in report.findings)
    yield (
        f"Of {_counted(report.calls, 'call')} in {_counted(report.runs, 'run')}, today's rules would have asked about "
        f"{asked:,} and denied {len(report.findings) - asked:,}."
    )
    if not report.rules:
        yield "The agent has no rules."
    if report.skipped_calls:
        yield f"Skipped {_counted(report.skipped_calls, 'call')} that today's tools would not take."
    if report.other_runs:
        yield f"Left out {_counted(report.other_runs, 'run')} of other agents. --all-agents takes them in."
    if report.damaged_runs:
        yield f"Left out for a damaged record: {', '.join(map(brief, report.damaged_runs))}."


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
