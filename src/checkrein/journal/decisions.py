"""A person's decisions on a paused run."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .._base.concurrency import run_blocking
from .._base.errors import SetupError
from .._base.forms import Form
from .._base.secrets import Secrets
from ..telemetry.logs import log_event
from ..types.events import (
    ApprovalDecided,
    CallResolved,
    QuestionAnswered,
    Recorded,
    Resolution,
    SubAgentEvent,
    WaitKind,
)
from ..types.result import Wait
from .database import Database
from .lease import hold_run
from .loading import load

_LEASE_SECONDS = 30.0
_PUT_TO_A_PERSON: Sequence[WaitKind] = ("approval", "answer", "prompt", "question")


class PersonsDecision(NamedTuple):
    kinds: Sequence[WaitKind]
    """The kinds of wait that it can answer."""
    event: Callable[[Wait, str], Recorded]
    """Gives its event, for a wait and the id of its call."""


class Deciding(ABC):
    """The three ways to answer a pause, which journals and agents all offer. Each gives the wait that it answered.

    `call` is needed only when several calls wait. A decision can be changed until a resume acts on it.
    """

    __slots__ = ()

    @abstractmethod
    async def decide(self, run_id: str, call: str | None, decision: PersonsDecision) -> Wait:
        """Record what `approve`, `deny` or `resolve` has made of its arguments."""

    async def approve(self, run_id: str, call: str | None = None, *, answer: str | None = None) -> Wait:
        """Approve a call or an escalated answer, or `answer` a question. The next resume acts on it."""

        def event(wait: Wait, call_id: str) -> Recorded:
            if (wait.kind == "question") != (answer is not None):
                advice = "a question: give an" if answer is None else "no question: give no"
                raise SetupError(f"{wait.call} is {advice} answer.")
            if wait.schema is not None and answer is not None:
                try:
                    Form(wait.schema).read(answer)
                except ValueError as error:
                    raise SetupError(f"The answer does not fit the question of {wait.call}: {error}.") from None
            return ApprovalDecided(call_id, True) if answer is None else QuestionAnswered(call_id, answer)

        return await self.decide(run_id, call, PersonsDecision(_PUT_TO_A_PERSON, event))

    async def deny(self, run_id: str, call: str | None = None, *, reason: str = "") -> Wait:
        """Deny a call, a question or an escalated answer. The model is told the `reason`."""
        decision = PersonsDecision(_PUT_TO_A_PERSON, lambda _, call_id: ApprovalDecided(call_id, False, reason))
        return await self.decide(run_id, call, decision)

    async def resolve(
        self, run_id: str, call: str | None = None, *, outcome: Resolution, result: str | None = None
    ) -> Wait:
        """Say what became of a call that was in flight at a crash: it `happened`, may be retried, or aborts the run."""
        if outcome not in ("happened", "retry", "abort") or (result is not None and outcome != "happened"):
            raise SetupError("The outcome is 'happened', which may come with a result, or 'retry' or 'abort'.")
        decision = PersonsDecision(("unknown",), lambda _, call_id: CallResolved(call_id, outcome, result))
        return await self.decide(run_id, call, decision)

    def approve_sync(self, run_id: str, call: str | None = None, *, answer: str | None = None) -> Wait:
        """`approve`, for blocking code."""
        return run_blocking(self.approve(run_id, call, answer=answer))

    def deny_sync(self, run_id: str, call: str | None = None, *, reason: str = "") -> Wait:
        """`deny`, for blocking code."""
        return run_blocking(self.deny(run_id, call, reason=reason))

    def resolve_sync(
        self, run_id: str, call: str | None = None, *, outcome: Resolution, result: str | None = None
    ) -> Wait:
        """`resolve`, for blocking code."""
        return run_blocking(self.resolve(run_id, call, outcome=outcome, result=result))


async def record_decision(
    database: Database, run_id: str, call: str | None, decision: PersonsDecision, secrets: Secrets
) -> Wait:
    """Add a decision to the run. It names one call, whose arguments are already on the record and cannot change."""
    async with hold_run(database, run_id, _LEASE_SECONDS) as log:
        state = await load(database, run_id)
        wait = _chosen(state.waits(decided=True) if log else [], run_id, call, decision.kinds)
        assert log
        *above, call_id = wait.call.split("/")
        event: Recorded = secrets.scrub(decision.event(wait, call_id))
        for depth in range(len(above), 0, -1):
            event = SubAgentEvent("/".join([run_id, *above[:depth]]), event)
        log.add(event)
    log_event("/".join([run_id, *above]), event.innermost)
    return wait


def _chosen(waits: list[Wait], run_id: str, call: str | None, kinds: Sequence[WaitKind]) -> Wait:
    fitting = [wait for wait in waits if wait.kind in kinds and call in (None, wait.call)]
    fitting = [wait for wait in fitting if not wait.decided] or fitting  # A decision can be changed until it is used.
    if len(fitting) == 1:
        return fitting[0]
    if not waits:
        raise SetupError(f"The run {run_id!r} is not waiting for anyone.")
    listing = "; ".join(f"{wait.call} ({wait.name or f'the {wait.kind}'}) needs {wait.needs}" for wait in waits)
    raise SetupError(f"{'Name the call' if fitting else 'That is not what the run waits for'}: {listing}.")
