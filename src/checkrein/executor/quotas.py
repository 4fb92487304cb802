"""The executor's steps that check a call against its quotas, reserve from them, and give back what was not used."""

from collections.abc import Sequence

from ..rules.facts import names_of, validated_arguments
from ..rules.quota import Quota
from ..rules.verdict import Objection
from ..state.counters import Claim, Reservation, Standing, Tally
from ..state.recorder import Recorder
from ..tools.base import Tool
from ..types.events import RuleApplied
from ..types.messages import ToolCall

type OwnedQuota = tuple[Recorder, Quota]
"""A quota, with the run whose agent has it. That run's context, chat and journal decide where a call is counted."""


class Quotas:
    """The quotas that bind one run: its agent's, and those of the runs above it."""

    def __init__(self, quotas: Sequence[OwnedQuota], recorder: Recorder) -> None:
        self._quotas, self._recorder = quotas, recorder
        self._in_doubt = set(recorder.state.started_calls)
        """The calls that were begun before the run was interrupted."""
        self._reserved = set(recorder.state.conversation.open_calls)
        """The calls that may hold a reservation. A process can die between making one and recording the call."""

    async def add_objection(self, by_rules: Objection | None, tool: Tool, call: ToolCall) -> Objection | None:
        """What the rules and quotas say together. Nothing is reserved yet, since a person may take days."""
        if by_rules and by_rules.action == "deny":
            return by_rules
        claims = self._claims(tool, call, is_approved=False)
        if isinstance(claims, Objection):
            return self._recorded(call, claims)
        standings = await self._reservation(call).look(claims)
        found = self._recorded(call, _objection([it for it in standings if not it.fits]))
        if by_rules and found and found.action == "ask":
            return found._replace(reason=f"{by_rules.reason} {found.reason}")
        return found or by_rules

    async def reserve(self, tool: Tool, call: ToolCall, *, is_approved: bool) -> Objection | None:
        """Count a call that is about to be made, unless a quota objects to it."""
        claims = self._claims(tool, call, is_approved=is_approved)
        if isinstance(claims, Objection):
            return self._recorded(call, claims)
        if claims:
            self._reserved.add(call.id)
        return self._recorded(call, _objection(await self._reservation(call).take(claims)))

    def has_asked(self, tool: Tool, call: ToolCall) -> bool:
        """Whether the person who was asked about the call was told of a quota."""
        names, reason = names_of(tool), self._recorder.state.waiting.asked.get(call.id, "")
        asking = (quota for _, quota in self._quotas if quota.then == "ask" and quota.binds(names))
        return any((quota.reason or quota.condition) in reason for quota in asking)

    def release(self, call: ToolCall) -> None:
        """Give back what a call reserved, since it was not made."""
        if call.id in self._reserved:
            self._reservation(call).settle((owner for owner, _ in self._quotas), None)

    def _reservation(self, call: ToolCall) -> Reservation:
        return Reservation(self._recorder, call.id, was_made=call.id in self._in_doubt)

    def _claims(self, tool: Tool, call: ToolCall, *, is_approved: bool) -> list[tuple[Recorder, Claim]] | Objection:
        claims, names = [], names_of(tool)
        for owner, quota in (it for it in self._quotas if it[1].binds(names)):
            if (tally := Tally.for_run(quota, owner)).lacks_key:
                return _undecided(quota, f"the run's context has no {quota.per!r}")
            try:
                amount = quota.amount(validated_arguments(tool, call.arguments) if quota.sum else {})
            except Exception:  # A user's validator may raise anything.
                return _undecided(quota, f"{quota.sum} is missing or is not a number")
            claims.append((owner, Claim(tally, amount, None if is_approved and quota.then == "ask" else quota.max)))
        return claims

    def _recorded(self, call: ToolCall, found: Objection | None) -> Objection | None:
        if found and (found.action == "deny" or call.id not in self._recorder.state.waiting.asked):
            self._recorder.note(RuleApplied(call.id, call.name, found.action, found.rule, found.reason))
        return found


def _undecided(quota: Quota, cause: str) -> Objection:
    return Objection("deny", quota.condition, f"A quota could not be checked ({cause}). {quota.reason or ''}".strip())


def _objection(broken: Sequence[Standing]) -> Objection | None:
    """Deny beats ask."""
    quotas = [(it.claim.tally.of, it.left) for it in broken if isinstance(it.claim.tally.of, Quota)]
    if not quotas:
        return None
    quota, left = next((it for it in quotas if it[0].then == "deny"), quotas[0])
    reason = quota.reason or f"It would break a quota by going {quota.condition}. Left: {left:f}."
    return Objection(quota.then, quota.condition, reason)
