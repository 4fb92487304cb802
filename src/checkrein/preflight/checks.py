"""The six checks, and the verdict that follows from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

CheckName = Literal[
    "endpoint_reachable",
    "protocol_handshake",
    "agent_card_resolves",
    "agent_card_signed",
    "payment_claim_holds",
    "independent_evidence",
]
CheckStatus = Literal["proven", "failed", "unknown"]
Verdict = Literal["no_failed_checks", "delegate_with_caution", "do_not_delegate"]

CHECK_NAMES: tuple[CheckName, ...] = get_args(CheckName)
BLOCKING = frozenset(CHECK_NAMES[:2])


@dataclass(frozen=True)
class Check:
    name: str
    status: CheckStatus
    detail: str = ""
    """Why, in our own words. Empty for the Guild's checks, whose details may quote the endpoint."""


def named(checks: Sequence[Check], status: CheckStatus) -> tuple[str, ...]:
    return tuple(check.name for check in checks if check.status == status)


def verdict_of(checks: Sequence[Check]) -> Verdict:
    """Unknowns never count here; they are the policy's business."""
    failed = named(checks, "failed")
    if BLOCKING.intersection(failed):
        return "do_not_delegate"
    return "delegate_with_caution" if failed else "no_failed_checks"
