"""JSON that every parser reads the same way."""

import json
from typing import Any

DEEPEST = 100  # Code that copies or compares the data recurses.
STRICT_JSON = f"one JSON object in UTF-8, with no repeated keys and at most {DEEPEST} levels"


def parse_object(body: bytes) -> dict[str, Any] | None:
    """The object in `body`. None for anything else, and for bad Unicode, a repeated key, NaN or Infinity."""
    try:
        value = json.loads(body.decode(), object_pairs_hook=_without_repeats)
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) and is_shallow(value) else None


def is_shallow(value: Any, levels: int = DEEPEST) -> bool:
    """Python's parser takes as many levels as fit on the stack, which is far more than other code can walk."""
    level = [value]
    for _ in range(levels + 1):
        if not (containers := [it for it in level if isinstance(it, dict | list)]):
            return True
        level = [child for it in containers for child in (it.values() if isinstance(it, dict) else it)]
    return False


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) != len(pairs):
        raise ValueError("a key is repeated")
    return members
