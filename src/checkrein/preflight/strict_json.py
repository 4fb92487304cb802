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
    if not isinstance(value, dict | list):
        return True
    children = value.values() if isinstance(value, dict) else value
    return levels > 0 and all(is_shallow(child, levels - 1) for child in children)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) != len(pairs):
        raise ValueError("a key is repeated")
    return members
