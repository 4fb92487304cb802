"""The lock file: each server's tools and card as they were when someone last looked."""

import difflib
import json
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from .._base.errors import DefinitionsChanged, SetupError
from .._base.files import read_json, refuse_newer, write_atomically
from .._base.json_schema import canonical_schema
from .._base.secrets import Secrets
from .._base.text import escape_json, well_formed
from ..preflight.strict_json import is_shallow

FORMAT_VERSION = 1
FILE_NAME = "checkrein.lock"
LARGEST_LOCK = 64 * 2**20
_DEEPEST = 210  # The MCP SDK reads 200 levels.

Pins = dict[str, dict[str, Any]]
"""Definitions, by server and then by tool."""


class _Contents(NamedTuple):
    agents: dict[str, Pins]
    instructions: dict[str, dict[str, str]]
    """By agent and then by server. A server with none has "". One that is missing was pinned without them."""


_updating = threading.Lock()


class Definitions(NamedTuple):
    definitions: dict[str, Any]
    takes_all: bool = False
    """The caller said "*", so the server also chooses which tools there are."""
    instructions: str = ""

    def without(self, secrets: Secrets) -> Definitions:
        """The offer with its secrets redacted. The names of tools stay as they are."""
        clean = dict(zip(self.definitions, secrets.scrub([*self.definitions.values()]), strict=True))
        return Definitions(clean, self.takes_all, secrets.scrub(self.instructions))


@dataclass(frozen=True)
class Lock:
    path: Path
    agent: str
    """Agents in one folder share the file, each with a section of its own."""
    writes: bool = True
    on_first_use: Callable[[str], None] | None = None

    def enforce(self, offers: Mapping[str, Definitions]) -> None:
        """Raise if anything pinned has changed. What the caller has newly named is pinned as it is."""
        with _updating:
            contents, (tools, texts) = self._read(), _parts_of(offers)
            pinned, said = contents.agents.get(self.agent, {}), contents.instructions.get(self.agent, {})
            expected = {name: _expected(pinned.get(name), offer) for name, offer in offers.items()}
            if diff := difference(expected, tools, texts | said, said | texts):
                raise DefinitionsChanged(
                    f"A server's tools or instructions differ from those in {self.path.name}. "
                    f"If the change is good, run `checkrein lock`.\n{diff}"
                )
            merged = pinned | {name: pinned.get(name, {}) | tools for name, tools in expected.items()}
            new = [name for name in offers if merged[name] != pinned.get(name) or texts[name] != said.get(name, "")]
            if self.writes and new:
                # A lock that lacks only instructions may be deployed where it cannot be written, and still holds.
                with suppress(SetupError) if merged == pinned else nullcontext():
                    self._write(contents, merged, said | texts)
                    if self.on_first_use:  # A renamed file or server starts again, which must not pass unnoticed.
                        self.on_first_use(
                            f"Pinned for the first time in {self.path.name}: {', '.join(new)}. Read and commit it."
                        )

    def renew(self, offers: Mapping[str, Definitions], *, write: bool) -> str:
        """How the servers differ from the file, which `write` then brings up to date."""
        with _updating:
            contents, (tools, texts) = self._read(), _parts_of(offers)
            said = contents.instructions.get(self.agent, {})
            # Instructions that were never pinned are no change to a check, but whoever accepts them must see them.
            diff = difference(contents.agents.get(self.agent, {}), tools, said if write else texts | said, texts)
            if write and diff:
                self._write(contents, tools, texts)
        return diff

    def _read(self) -> _Contents:
        if not self.path.exists():
            return _Contents({}, {})
        data = read_json(self.path, LARGEST_LOCK)
        version = data.get("version") if isinstance(data, dict) else None
        refuse_newer(self.path, version, FORMAT_VERSION)
        if not (
            version == FORMAT_VERSION
            and _is_nested(data.get("agents"), 3)
            and _is_nested(data.get("instructions", {}), 2)
            and is_shallow(data, _DEEPEST)
        ):
            raise SetupError(f"{self.path} is not a Checkrein lock file. Restore it, or delete it to start again.")
        return _Contents(data["agents"], data.get("instructions", {}))

    def _write(self, contents: _Contents, tools: Pins, texts: dict[str, str]) -> None:
        data = {
            "version": FORMAT_VERSION,
            "agents": contents.agents | {self.agent: tools},
            "instructions": contents.instructions | {self.agent: texts},
        }
        try:
            write_atomically(self.path.resolve(), f"{_text(data)}\n".encode())
        except OSError as error:
            raise SetupError(
                f"Cannot write {self.path}: {error.strerror}. Set `lock` to a path that can be written."
            ) from None


def canonical(definition: Any) -> Any:
    """An MCP tool's definition, spelt so that the order of a set in its schemas does not count as a change."""
    if not isinstance(definition, dict):
        return definition
    schemas = (key for key in ("inputSchema", "outputSchema") if isinstance(definition.get(key), dict))
    return definition | {key: canonical_schema(definition[key]) for key in schemas}


def _parts_of(offers: Mapping[str, Definitions]) -> tuple[Pins, dict[str, str]]:
    tools = {name: offer.definitions for name, offer in offers.items()}
    return tools, {name: offer.instructions for name, offer in offers.items()}


def _expected(pinned: dict[str, Any] | None, offer: Definitions) -> dict[str, Any]:
    if pinned is None:
        return offer.definitions
    return pinned if offer.takes_all else {name: pinned.get(name, now) for name, now in offer.definitions.items()}


def _is_nested(data: Any, depth: int) -> bool:
    return not depth or (isinstance(data, dict) and all(_is_nested(child, depth - 1) for child in data.values()))


def _text(data: Any) -> str:
    """Sorted, a field to a line, and with invisible characters spelt out, so that a review shows every change."""
    return escape_json(well_formed(json.dumps(data, indent=2, sort_keys=True, ensure_ascii=False)))


def difference(before: Pins, after: Pins, said_before: dict[str, str], said_after: dict[str, str]) -> str:
    """A diff of each definition, and of each server's instructions, that has changed."""
    lines: list[str] = []
    for server in sorted(before.keys() | after.keys()):
        old, new = before.get(server, {}), after.get(server, {})
        for name in sorted(old.keys() | new.keys()):
            if old.get(name) != new.get(name):
                lines += _diff(f"{server}/{name}", canonical(old.get(name)), canonical(new.get(name)))
        texts = [str(said[server]).split("\n") if said.get(server) else None for said in (said_before, said_after)]
        lines += _diff(f"{server}'s instructions", *texts)
    return "\n".join(lines)


def _diff(name: str, old: Any, new: Any) -> Iterator[str]:
    if old != new:
        before, after = ([] if side is None else _text(side).split("\n") for side in (old, new))
        label = _text(name)[1:-1]
        yield from difflib.unified_diff(before, after, f"{label} (pinned)", f"{label} (now)", lineterm="")
