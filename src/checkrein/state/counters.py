"""The counts that quotas and budgets reserve from. These are kept in memory; a journal has the same on its disk."""

import decimal
import threading
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from .recorder import Recorder

EXACT = decimal.Context(prec=1000, rounding=decimal.ROUND_CEILING)
"""Sums must not depend on the thread's own context, which rounds at 28 digits and which a program may change."""
ZERO = Decimal(0)


class Counting(Protocol):
    """A quota or a budget."""

    @property
    def per(self) -> str | None: ...

    @property
    def every(self) -> str: ...

    def counter(self, context: Mapping[str, Any], run_id: str, chat: str | None, at: float) -> str: ...

    def window(self, at: float) -> tuple[int, int] | None: ...


class Tally(NamedTuple):
    """A quota or a budget, as it binds one run and those below it."""

    of: Counting
    context: Mapping[str, Any]
    run_id: str
    chat: str | None

    @classmethod
    def for_run(cls, counting: Counting, owner: Recorder) -> Tally:
        started = owner.root.state.started
        return cls(counting, started.context, owner.id, started.chat)

    @property
    def lacks_key(self) -> bool:
        """Whether the context fails to say whose count it is."""
        return self.of.per is not None and self.context.get(self.of.per) is None

    def counter(self, at: float) -> str:
        return self.of.counter(self.context, self.run_id, self.chat, at)


class Claim(NamedTuple):
    """What a call or a request wants to add to a count. Several claims on one count add their amount only once."""

    tally: Tally
    amount: Decimal
    most: Decimal | None
    """None if a person has allowed it to pass the limit."""


class Standing(NamedTuple):
    """A count as a claim finds it."""

    claim: Claim
    total: Decimal
    own: Decimal | None
    """The part of the total that this very call or request reserved, before its run was interrupted."""
    may_fall: bool = False
    """Requests are in flight, and will most likely hand back a part of the total."""

    @property
    def others(self) -> Decimal:
        return EXACT.subtract(self.total, self.own or ZERO)

    @property
    def new_total(self) -> Decimal:
        return EXACT.add(self.others, self.claim.amount)

    @property
    def left(self) -> Decimal:
        assert self.claim.most is not None
        return max(ZERO, EXACT.subtract(self.claim.most, self.others))

    @property
    def fits(self) -> bool:
        is_counted = self.own is not None and self.own >= self.claim.amount
        return is_counted or self.claim.most is None or self.new_total <= self.claim.most


class Counters:
    """The counts of a run that has no journal. A `holder` names the call or request that a reservation is for."""

    def __init__(self) -> None:
        self._lock = threading.Lock()  # A run that a tool starts may be on another thread.
        self._totals: dict[str, Decimal] = {}
        self._held: dict[str, dict[str, Decimal]] = {}
        self._in_flight: set[str] = set()

    async def look(self, holder: str, claims: Sequence[Claim]) -> list[Standing]:
        """How each claim stands now. Nothing is reserved."""
        with self._lock:
            return [self._standing(holder, claim) for claim in claims]

    async def reserve(self, holder: str, claims: Sequence[Claim], *, is_estimate: bool = False) -> list[Standing]:
        """Reserve all of the claims if all fit, and else none. An estimate is in flight until it is settled."""
        with self._lock:
            found = [self._standing(holder, claim) for claim in claims]
            for standing in found if all(it.fits for it in found) else ():
                name = standing.claim.tally.counter(0)
                self._totals[name] = standing.new_total
                self._held.setdefault(holder, {})[name] = standing.claim.amount
                self._in_flight |= {holder} if is_estimate else set()
            return found

    def settle(self, holder: str, amount: Decimal | None) -> None:
        """Replace what was reserved with this amount, or take it back if that is None. It never blocks."""
        with self._lock:
            self._in_flight.discard(holder)
            for name, held in self._held.pop(holder, {}).items():
                self._totals[name] = EXACT.add(EXACT.subtract(self._totals[name], held), amount or ZERO)

    def _standing(self, holder: str, claim: Claim) -> Standing:
        name = claim.tally.counter(0)
        may_fall = any(name in self._held[other] for other in self._in_flight)
        return Standing(claim, self._totals.get(name, ZERO), self._held.get(holder, {}).get(name), may_fall)


class Reservation:
    """What one call or request holds. A run that a tool starts may count in its own journal and in the outer run's."""

    def __init__(self, recorder: Recorder, name: str, *, was_made: bool = False) -> None:
        # The time tells apart runs that were given the same id.
        self._holder = f"{recorder.root.state.started.at!r} {recorder.id}/{name}"
        self._payers = recorder.payers
        self._was_made = was_made
        """The call may have taken effect before an interruption, so what it reserved then must stay."""

    async def look(self, claims: Iterable[tuple[Recorder, Claim]]) -> list[Standing]:
        """How each claim stands now. Each comes with the run whose quota or budget it is."""
        return [it for counters, some in self._grouped(claims) for it in await counters.look(self._holder, some)]

    async def take(self, claims: Iterable[tuple[Recorder, Claim]], *, is_estimate: bool = False) -> list[Standing]:
        """Reserve all of the claims or none, and give those that do not fit."""
        taken: list[Counters] = []
        try:
            for counters, some in self._grouped(claims):
                taken.append(counters)
                found = await counters.reserve(self._holder, some, is_estimate=is_estimate)
                if broken := [it for it in found if not it.fits]:
                    taken.pop()
                    return broken
            taken.clear()
            return []
        finally:
            for counters in () if self._was_made else taken:
                counters.settle(self._holder, None)

    def settle(self, owners: Iterable[Recorder], amount: Decimal | None) -> None:
        """Replace what was reserved with this amount, or take it back if that is None."""
        for counters in () if self._was_made else {self._counters_of(owner) for owner in owners}:
            counters.settle(self._holder, amount)

    def _grouped(self, claims: Iterable[tuple[Recorder, Claim]]) -> Iterable[tuple[Counters, list[Claim]]]:
        groups: dict[Counters, list[Claim]] = {}
        for owner, claim in claims:
            groups.setdefault(self._counters_of(owner), []).append(claim)
        return groups.items()

    def _counters_of(self, owner: Recorder) -> Counters:
        """Claims on one journal go together, since two of them may be on the same count."""
        log = owner.shared.log
        if log.address is not None:
            log = next(one.shared.log for one in reversed(self._payers) if one.shared.log.address == log.address)
        return log.counters
