"""Reading the Guild's report, and refusing one that contradicts itself."""

from typing import Any, get_args

from .checks import CHECK_NAMES, Check, CheckStatus, named, verdict_of
from .observation import ObservationStatus
from .strict_json import STRICT_JSON, parse_object


class Unusable(Exception):
    """A reply gives no observation. The message quotes nothing from it."""

    def __init__(self, status: ObservationStatus, problem: str) -> None:
        super().__init__(problem)
        self.status: ObservationStatus = status


def read_report(body: bytes, endpoint: str) -> tuple[Check, ...]:
    """The report's checks. Keys and checks that later revisions add are accepted."""
    report = parse_object(body)
    if report is None:
        raise Unusable("invalid", f"the report is not {STRICT_JSON}")
    if report.get("target") != endpoint:
        raise Unusable("invalid", "the report is about another endpoint")
    if report.get("input_error"):
        raise Unusable("unavailable", "the Guild could not run its probe")
    entries = report.get("checks")
    if not isinstance(entries, list) or not all(map(_is_check, entries)):
        raise Unusable("invalid", "the report's checks are malformed")
    checks = tuple(Check(entry["check"], entry["status"]) for entry in entries)
    names = {check.name for check in checks}
    if len(names) != len(checks) or not names.issuperset(CHECK_NAMES):
        raise Unusable("invalid", "the report does not hold each check exactly once")
    if not (
        _same_names(report.get("failed"), named(checks, "failed"))
        and _same_names(report.get("unknowns"), named(checks, "unknown"))
        and report.get("verdict") == verdict_of(checks)
    ):
        raise Unusable("invalid", "the report's summary contradicts its checks")
    return checks


def _is_check(entry: Any) -> bool:
    return (
        isinstance(entry, dict) and isinstance(entry.get("check"), str) and entry.get("status") in get_args(CheckStatus)
    )


def _same_names(listed: Any, names: tuple[str, ...]) -> bool:
    return (
        isinstance(listed, list) and all(isinstance(name, str) for name in listed) and sorted(listed) == sorted(names)
    )
