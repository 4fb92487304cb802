"""Compares what was saved with what is given now, when the two may have been redacted with different secrets."""

from typing import Any

import msgspec

from .._base.secrets import MARK, SHORTEST_SECRET


def alike(one: Any, other: Any) -> bool:
    """Whether they are equal, but for text that only one of them has redacted."""
    return bool(one == other) or _alike(*msgspec.to_builtins([one, other], builtin_types=[bytes]))


def _alike(one: Any, other: Any) -> bool:
    if isinstance(one, str) and isinstance(other, str):
        return one == other or _hides(one, other) or _hides(other, one)
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_alike(one[key], other[key]) for key in one)
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(_alike, one, other, strict=True))
    return bool(one == other)


def _hides(redacted: str, text: str) -> bool:
    first, *rest = redacted.split(MARK)
    if not (rest and text.startswith(first)):
        return False
    start = len(first)
    for number, piece in enumerate(rest, 1):
        if text.startswith(MARK, start):  # Both knew this secret, so no more than the mark is hidden.
            end = start + len(MARK)
        else:
            end = len(text) - len(piece) if number == len(rest) else text.find(piece, start + SHORTEST_SECRET)
        if end < start + SHORTEST_SECRET or not text.startswith(piece, end):
            return False
        start = end + len(piece)
    return start == len(text)
