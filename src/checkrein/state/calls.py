"""The part of the fold that knows which calls have failed, and which may or may not have taken effect."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import pairwise
from typing import Any

import msgspec

from ..types.messages import CallOutcome, Message, ToolCall, ToolResult
from ..types.summary import summaries_in


class CallRecord:
    def __init__(self, history: Sequence[Message]) -> None:
        summarised = {call_identity(call): call for it in summaries_in(history) for call in it.unknown_calls}
        self.unknown = summarised | {
            call_identity(unknown): unknown
            for asked, answered in pairwise(history)
            if answered.role == "tool"
            for call, result in zip(asked.tool_calls, answered.tool_results, strict=True)
            for unknown in (*_left_unknown(call, result), *result.unknown_calls)
        }
        """Calls in this conversation, sub-agents' too, that may or may not have taken effect."""
        self.unknown_tools: set[str] = set()
        """The tools of which this run, or one below it, has made such a call."""
        self._succeeded: set[bytes] = set()
        self._failed_turns: Counter[bytes] = Counter()
        self._failed_now: set[bytes] = set()

    def next_turn(self) -> None:
        self._failed_now = set()

    def add(self, call: ToolCall, outcome: CallOutcome) -> None:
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

    def is_unknown(self, call: ToolCall, schema: dict[str, Any], validated: Callable[[Any], object] | None) -> bool:
        """Whether the same call is among the unknown, however its arguments are spelt."""
        earlier = [one.arguments for one in self.unknown.values() if one.name == call.name]
        properties = schema.get("properties", {}).items() if earlier else ()
        defaults = {name: rule["default"] for name, rule in properties if isinstance(rule, dict) and "default" in rule}
        for arguments in earlier:
            if _by_value(defaults | arguments) == _by_value(defaults | call.arguments):
                return True
            with suppress(Exception):  # Arguments that the tool no longer takes are other arguments.
                if validated and validated(arguments) == validated(call.arguments):
                    return True
        return False

    def failed_this_turn(self, call: ToolCall) -> bool:
        return call_identity(call) in self._failed_now

    def turns_failed(self, call: ToolCall) -> int:
        return self._failed_turns[call_identity(call)] if self._failed_turns else 0


def _left_unknown(call: ToolCall, result: ToolResult) -> list[ToolCall]:
    """A call whose outcome is unknown, as the model made it and as it was sent."""
    if result.outcome != "unknown":
        return []
    return [call] if result.made_with is None else [call, ToolCall(call.id, call.name, result.made_with)]


def call_identity(call: ToolCall) -> bytes:
    return msgspec.json.encode([call.name, call.arguments, call.problem], order="sorted")


def _by_value(data: Any) -> Any:
    """The data with 50, 50.0 and "50.00" made equal, and without the nulls that stand for arguments left out."""
    if isinstance(data, dict):
        return {key: _by_value(value) for key, value in data.items() if value is not None}
    if isinstance(data, list):
        return [_by_value(item) for item in data]
    if type(data) in (int, float) or (isinstance(data, str) and re.fullmatch(r"-?[0-9]{1,30}(\.[0-9]{1,30})?", data)):
        return Decimal(str(data))
    return data
