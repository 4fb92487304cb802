"""JSON that every parser reads the same way."""

import json
from typing import Any, NoReturn


def parse_object(body: bytes) -> dict[str, Any] | None:
    """The object in `body`. None for anything else, and for bad UTF-8, a repeated key, NaN or Infinity."""
    try:
        value = json.loads(body.decode(), object_pairs_hook=_without_repeats, parse_constant=_refuse)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) != len(pairs):
        raise ValueError("a key is repeated")
    return members


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")
