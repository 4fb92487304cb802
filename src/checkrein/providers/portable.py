"""Names and call ids in forms that every provider takes, so that a history can move between them."""

import functools
import hashlib
import re

from ..messages import ToolCall, ToolResult

LONGEST_NAME = 64


def digest(text: str, length: int) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:length]


@functools.lru_cache(maxsize=4096)
def portable_name(name: str) -> str:
    """Letters, digits, `_` and `-`, starting with a letter or `_`: the strictest rule of any provider."""
    safe = re.sub("[^a-zA-Z0-9_-]", "_", name)
    if not re.match("[a-zA-Z_]", safe):
        safe = f"_{safe}"
    return safe if len(safe) <= LONGEST_NAME else f"{safe[: LONGEST_NAME - 9]}_{digest(name, 8)}"


class CallIds:
    """The ids of one request. A provider gets its own ids back; the rest are nine characters, as Mistral requires."""

    def __init__(self) -> None:
        self._used: set[str] = set()
        self._by_call: dict[str, str] = {}

    def of_call(self, call: ToolCall, *, own: bool) -> str:
        wire_id = call.provider_id if own else ""
        if not wire_id or wire_id in self._used:
            wire_id = f"c{len(self._used):08}"
            while wire_id in self._used:
                wire_id = digest(wire_id, 9)
        self._used.add(wire_id)
        self._by_call[call.id] = wire_id
        return wire_id

    def of_result(self, result: ToolResult) -> str:
        return self._by_call[result.call_id]
