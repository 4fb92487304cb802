"""Counts calls against quotas in the order in which they were made, and adds up the report."""

import heapq
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import count
from typing import Any, Literal, NamedTuple

from ..rules.quota import Quota
from ..rules.rule import BaseRule
from ..rules.verdict import Objection
from ..types.backtest import Backtest, Finding, RuleCount
from ..types.messages import CallOutcome

type Counts = dict[tuple[int, str], Decimal]


class Charge(NamedTuple):
    quota: Quota
    run_id: str
    """The run whose agent has the quota."""
    context: Mapping[str, Any]


@dataclass
class PastCall:
    """A saved call, and what the rules other than quotas make of it."""

    run_id: str
    id: str
    tool: str
    at: float = 0
    arguments: dict[str, Any] = field(default_factory=dict)
    validated: dict[str, Any] = field(default_factory=dict)
    objections: list[tuple[BaseRule, Objection]] = field(default_factory=list)
    charges: list[Charge] = field(default_factory=list)
    outcome: CallOutcome | Literal["waiting"] = "waiting"
    approved: bool | None = None


class Source(NamedTuple):
    """What the calls of one saved run have in common."""

    chat: str | None
    counts: Counts
    """Those for a run or a chat, which are dropped with its last call."""
    is_reported: bool
    """A run that the context filter leaves out still uses up quotas."""


class Tally:
    def __init__(self, rules: Iterable[BaseRule]) -> None:
        self._by_rule = {id(it): RuleCount(it.tool, f"{it.then} {it.condition}") for it in rules}
        self.report = Backtest(rules=list(self._by_rule.values()))
        self._due: list[tuple[float, int, PastCall, Source]] = []
        self._numbers = count()
        self._windows: dict[tuple[int, int], Counts] = {}

    def add(self, call: PastCall, source: Source) -> None:
        """Runs overlap, so a call that a quota binds is held until no earlier one can still turn up."""
        self.report.calls += source.is_reported
        if call.charges:
            heapq.heappush(self._due, (call.at, next(self._numbers), call, source))
        else:
            self._conclude(call, source)

    def settle(self, before: float) -> None:
        """Count the calls up to this time, and forget the windows that have ended by then."""
        while self._due and self._due[0][0] < before:
            _, _, call, source = heapq.heappop(self._due)
            self._charge(call, source)
            self._conclude(call, source)
            self._windows = {window: counts for window, counts in self._windows.items() if window[1] > call.at}

    def _charge(self, call: PastCall, source: Source) -> None:
        totals = []
        for quota, run_id, context in call.charges:
            try:
                key = id(quota), quota.counter(context, run_id, source.chat, call.at)
                amount = quota.amount(call.validated)
            except (KeyError, ValueError) as error:
                cause = f"the context has no {quota.per}" if isinstance(error, KeyError) else error
                reason = f"A quota could not be checked: {cause}."
                call.objections.append((quota, Objection("deny", quota.condition, reason)))
                continue
            counts = self._windows.setdefault(window, {}) if (window := quota.window(call.at)) else source.counts
            totals.append((counts, key, total := counts.get(key, 0) + amount))
            if total > quota.max:
                reason = quota.reason or f"It would bring the count to {total:f}."
                call.objections.append((quota, Objection(quota.then, quota.condition, reason)))
        if call.outcome not in ("not_run", "waiting") and all(it.action == "ask" for _, it in call.objections):
            for counts, key, total in totals:
                counts[key] = total

    def _conclude(self, call: PastCall, source: Source) -> None:
        if not (call.objections and source.is_reported):
            return
        for rule, objection in call.objections:
            self._by_rule[id(rule)].asked += objection.action == "ask"
            self._by_rule[id(rule)].denied += objection.action == "deny"
        found = [it for _, it in call.objections]
        found = [it for it in found if it.action == "deny"] or found
        self.report.findings.append(
            Finding(
                run_id=call.run_id,
                call=call.id,
                at=call.at,
                tool=call.tool,
                arguments=call.arguments,
                action=found[0].action,
                rule="; ".join(it.rule for it in found),
                reason=" ".join(dict.fromkeys(it.reason for it in found)),
                outcome=call.outcome,
                approved=call.approved,
            )
        )
