"""What a backtest finds."""

from typing import Any, Literal

from msgspec import Struct

from .messages import CallOutcome


class Finding(Struct, frozen=True):
    """A saved call that today's rules would have asked about or denied."""

    run_id: str
    call: str
    """The call's id. A sub-agent's is `call/call`."""
    at: float
    tool: str
    arguments: dict[str, Any]
    action: Literal["ask", "deny"]
    rule: str
    """The rule in words or, if several would have done the same, all of them."""
    reason: str
    """What the model or the person would have been told."""
    outcome: CallOutcome | Literal["waiting"]
    """What really became of the call."""
    approved: bool | None
    """What a person really decided, if one did."""


class RuleCount(Struct):
    """How many calls one rule or quota would have stopped. A rule that only asks denies what it cannot decide."""

    tool: tuple[str, ...]
    rule: str
    asked: int = 0
    denied: int = 0


class Backtest(Struct):
    """What `Agent.backtest` gives."""

    findings: list[Finding] = []
    """Oldest first."""
    rules: list[RuleCount] = []
    """Every rule and quota, also those of sub-agents and handoff targets."""
    runs: int = 0
    calls: int = 0
    skipped_calls: int = 0
    """Calls that would not reach the rules: their tool is gone, or their arguments are not valid."""
    other_runs: int = 0
    """Runs of other agents, which were left out."""
    damaged_runs: list[str] = []
    """Runs that were left out because their record, or that of an earlier send, is damaged."""
