"""The lock file: each server's tools and card as they were when someone last looked."""

import difflib
import json
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ..atomic import write_atomically
from ..errors import DefinitionsChanged, SetupError
from ..preflight.strict_json import is_shallow
from ..reading import read_json
from ..redaction import well_formed
from ..terminal import inert_json

FORMAT_VERSION = 1
FILE_NAME = "checkrein.lock"
LARGEST_LOCK = 64 * 2**20
_DEEPEST = 210  # The MCP SDK reads 200 levels.

Pins = dict[str, dict[str, Any]]
"""Definitions, by server and then by tool."""

_updating = threading.Lock()


class Offer(NamedTuple):
    definitions: dict[str, Any]
    takes_all: bool = False
    """The caller said "*", so the server also chooses which tools there are."""


@dataclass(frozen=True)
class Lock:
    path: Path
    agent: str
    """Agents in one folder share the file, each with a section of its own."""
    writes: bool = True
    on_first_use: Callable[[str], None] | None = None

    def enforce(self, offers: Mapping[str, Offer]) -> None:
        """Raise if anything pinned has changed. What the caller has newly named is pinned as it is."""
        with _updating:
            agents = self._read()
            pinned = agents.get(self.agent, {})
            expected = {name: _expected(pinned.get(name), offer) for name, offer in offers.items()}
            if diff := difference(expected, {name: offer.definitions for name, offer in offers.items()}):
                raise DefinitionsChanged(
                    f"A server's tools differ from those in {self.path.name}. "
                    f"If the change is good, run `checkrein lock`.\n{diff}"
                )
            merged = pinned | {name: pinned.get(name, {}) | tools for name, tools in expected.items()}
            if self.writes and merged != pinned:
                self._write(agents | {self.agent: merged})
                if self.on_first_use:  # A renamed file or server starts again, which must not pass unnoticed.
                    new = [name for name in merged if merged[name] != pinned.get(name)]
                    self.on_first_use(
                        f"Pinned for the first time in {self.path.name}: {', '.join(new)}. Read and commit it."
                    )

    def renew(self, offers: Mapping[str, Offer], *, write: bool) -> str:
        """How the servers differ from the file, which `write` then brings up to date."""
        with _updating:
            agents, current = self._read(), {name: offer.definitions for name, offer in offers.items()}
            diff = difference(agents.get(self.agent, {}), current)
            if write and diff:
                self._write(agents | {self.agent: current})
        return diff

    def _read(self) -> dict[str, Pins]:
        if not self.path.exists():
            return {}
        data = read_json(self.path, LARGEST_LOCK)
        version = data.get("version") if isinstance(data, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise SetupError(
                f"{self.path} has format version {version}; this Checkrein reads {FORMAT_VERSION}. Upgrade."
            )
        if version != FORMAT_VERSION or not _is_nested(data.get("agents"), 3) or not is_shallow(data, _DEEPEST):
            raise SetupError(f"{self.path} is not a Checkrein lock file. Restore it, or delete it to start again.")
        return dict(data["agents"])

    def _write(self, agents: dict[str, Pins]) -> None:
        try:
            write_atomically(self.path.resolve(), f"{_text({'version': FORMAT_VERSION, 'agents': agents})}\n".encode())
        except OSError as error:
            raise SetupError(
                f"Cannot write {self.path}: {error.strerror}. Set `lock` to a path that can be written."
            ) from None


def _expected(pinned: dict[str, Any] | None, offer: Offer) -> dict[str, Any]:
    if pinned is None:
        return offer.definitions
    return pinned if offer.takes_all else {name: pinned.get(name, now) for name, now in offer.definitions.items()}


def _is_nested(data: Any, depth: int) -> bool:
    return not depth or (isinstance(data, dict) and all(_is_nested(child, depth - 1) for child in data.values()))


def _text(data: Any) -> str:
    """Sorted, a field to a line, and with invisible characters spelt out, so that a review shows every change."""
    return inert_json(well_formed(json.dumps(data, indent=2, sort_keys=True, ensure_ascii=False)))


def difference(before: Pins, after: Pins) -> str:
    def lines() -> Iterator[str]:
        for server in sorted(before.keys() | after.keys()):
            old, new = before.get(server, {}), after.get(server, {})
            for name in sorted(old.keys() | new.keys()):
                if old.get(name) != new.get(name):
                    sides = [_text(side[name]).split("\n") if name in side else [] for side in (old, new)]
                    label = _text(f"{server}/{name}")[1:-1]
                    yield from difflib.unified_diff(
                        sides[0], sides[1], f"{label} (pinned)", f"{label} (now)", lineterm=""
                    )

    return "\n".join(lines())
