"""Events as stored: JSON, with large values set aside under their hashes, and each chained to the one before."""

import hashlib
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from .._base.errors import JournalError
from ..types import events
from ..types.events import Recorded, RunStarted, SubAgentEvent

LARGE = 4096
DEEPEST = 20
_CLASSES = {name: kind for name, kind in vars(events).items() if isinstance(kind, type) and issubclass(kind, Recorded)}

Blobs = dict[str, bytes]


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def link(run_id: str, number: int, previous: str, body: bytes) -> str:
    """The body names its large values by hash, so the chain covers them too."""
    return sha256(msgspec.json.encode([run_id, number, previous]) + body)


def encode(event: Recorded) -> tuple[bytes, Blobs]:
    if len(whole := msgspec.json.encode({"event": event})) < LARGE:
        return whole, {}
    # A tree of plain lists and dicts that is ours to edit. The places of large values are listed beside it, so
    # that no text of a user's can pose as a reference.
    data = _mutable(msgspec.to_builtins(event, builtin_types=[bytes]))
    blobs: Blobs = {}
    places = []
    for holder, path in list(_large_values(data, ())):
        value = holder[path[-1]]
        raw = value if isinstance(value, bytes) else value.encode()
        blobs[name := sha256(raw)] = raw
        places.append({"path": path, "hash": name, "binary": isinstance(value, bytes)})
        holder[path[-1]] = None
    return msgspec.json.encode({"event": data, "large": places}), blobs


def decode(body: bytes, blob: Callable[[str], bytes]) -> Recorded:
    stored = msgspec.json.decode(body)
    for place in stored.get("large", ()):
        *steps, last = place["path"]
        holder = stored["event"]
        for step in steps:
            holder = holder[step]
        holder[last] = blob(place["hash"]) if place["binary"] else blob(place["hash"]).decode()
    return from_data(stored["event"])


def excerpt(started: RunStarted) -> str:
    return started.prompt.text[:200].replace("\0", " ")  # PostgreSQL's text cannot hold a NUL.


def from_data(data: dict[str, Any], depth: int = 0) -> Recorded:
    if depth > DEEPEST:
        raise ValueError(f"its sub-agents are over {DEEPEST} deep")
    kind = _CLASSES.get(data["type"])
    if kind is None:
        raise JournalError(f"The run has a {data['type']!r} event, which this Checkrein does not know. Upgrade.")
    if kind is SubAgentEvent:
        run_id, at = msgspec.convert([data["run_id"], data["at"]], tuple[str, float])
        return SubAgentEvent(run_id, from_data(data["event"], depth + 1), at=at)
    return msgspec.convert(data, kind)


def _mutable(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _mutable(value) for key, value in data.items()}
    return [_mutable(item) for item in data] if isinstance(data, list | tuple) else data


def _large_values(holder: Any, path: tuple[str | int, ...]) -> Iterator[tuple[Any, tuple[str | int, ...]]]:
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        if isinstance(value, dict | list):
            yield from _large_values(value, (*path, key))
        elif isinstance(value, str | bytes) and len(value) >= LARGE // 2:
            yield holder, (*path, key)
