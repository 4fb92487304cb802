"""The part of the fold that counts what a run and its sub-agents have spent, may have spent, and have done."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import msgspec

from ..events import ModelRequested, ModelResponded, RequestFailed
from ..messages import Message, Outcome, ToolCall, Usage


class Spending:
    def __init__(self) -> None:
        self.usage = Usage()
        self.committed_usd = 0.0
        """What was reported, plus the reservations of requests that are in flight or never reported."""
        self.in_flight = 0
        self.tokens = 0
        """What counts towards a token limit."""
        self._costs: list[float | None] = []

    def reserve(self, event: ModelRequested) -> None:
        self.committed_usd += event.reserved_usd
        self.in_flight += 1

    def settle(self, event: ModelResponded | RequestFailed) -> None:
        self.usage += event.usage
        self.committed_usd += (event.cost_usd or 0) - event.released_usd
        self.in_flight -= 1
        self.tokens += event.usage.total_tokens or (event.guessed_tokens if isinstance(event, ModelResponded) else 0)
        self._costs.append(event.cost_usd)

    @property
    def cost_usd(self) -> float | None:
        """None if any reply was unpriced or had no usage: a part of the cost must not pass for the whole."""
        return None if None in self._costs else sum(filter(None, self._costs), 0.0)

    @property
    def unreported_usd(self) -> float:
        return max(0, round(self.committed_usd - sum(filter(None, self._costs)), 10))


class CallRecord:
    def __init__(self, history: Sequence[Message]) -> None:
        self.unknown = {
            call_identity(call): call
            for asked, answered in pairwise(history)
            if answered.role == "tool"
            for call, result in zip(asked.tool_calls, answered.tool_results, strict=True)
            if result.outcome == "unknown"
        }
        """Calls in this conversation, sub-agents' too, that may or may not have taken effect."""
        self._succeeded: set[bytes] = set()
        self._failed_turns: Counter[bytes] = Counter()
        self._failed_now: set[bytes] = set()

    def next_turn(self) -> None:
        self._failed_now = set()

    def add(self, call: ToolCall, outcome: Outcome) -> None:
        identity = call_identity(call)
        if outcome == "unknown":
            self.unknown[identity] = call
        if outcome != "ok" and identity not in self._failed_now:
            self._failed_now.add(identity)
            self._failed_turns[identity] += 1
        elif outcome == "ok" and identity not in self._succeeded:
            # Something new was done, after which the same call may well work.
            self._succeeded.add(identity)
            self._failed_turns.clear()
        elif outcome == "ok":
            del self._failed_turns[identity]

    def is_unknown(self, call: ToolCall, schema: dict[str, Any]) -> bool:
        """Whether the same call is among the unknown. Leaving an argument out is the same as giving its default."""
        earlier = [one for one in self.unknown.values() if one.name == call.name]
        properties = schema.get("properties", {}).items() if earlier else ()
        defaults = {name: rule["default"] for name, rule in properties if isinstance(rule, dict) and "default" in rule}
        return any(defaults | one.arguments == defaults | call.arguments for one in earlier)

    def failed_this_turn(self, call: ToolCall) -> bool:
        return call_identity(call) in self._failed_now

    def turns_failed(self, call: ToolCall) -> int:
        return self._failed_turns[call_identity(call)] if self._failed_turns else 0


def call_identity(call: ToolCall) -> bytes:
    return msgspec.json.encode([call.name, call.arguments, call.problem], order="sorted")
