"""Writes a saved run to one file that stands alone, and reads it back."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import NamedTuple, cast

import msgspec

from .._base.errors import SetupError
from .._base.files import read_json, refuse_newer, write_atomically
from ..state.state import State
from ..types.checkpoint import Checkpoint
from ..types.events import Recorded, RequestPrepared, RunStarted, SubAgentEvent
from .codec import from_data
from .origin import exported, with_folders

FORMAT_VERSION = 2
LARGEST_RECORDING = 512 * 2**20


def write_export(state: State, path: Path) -> None:
    """One file that stands alone: a chat's earlier sends are written out as the history."""
    history, cut = state.conversation.before_prompt, state.conversation.whole_results_before_prompt
    checkpoint = Checkpoint(whole_results=cut) if cut else None  # With these, the model was offered the pager.
    started = msgspec.structs.replace(
        cast(RunStarted, state.events[0]), after=None, history=history, checkpoint=checkpoint
    )
    started = msgspec.structs.replace(started, origin=started.origin and exported(started.origin, path))
    data = msgspec.json.encode({"version": FORMAT_VERSION, "events": [started, *map(_portable, state.events[1:])]})
    try:
        write_atomically(path, msgspec.json.format(data, indent=1) + b"\n", private=True)
    except OSError as error:
        raise SetupError(f"Cannot write {path}: {error.strerror}.") from None


def _portable(event: Recorded) -> Recorded:
    if isinstance(event, SubAgentEvent):
        return msgspec.structs.replace(event, event=_portable(event.event))
    if isinstance(event, RunStarted):  # This is the start of a run that a tool started.
        return msgspec.structs.replace(event, origin=None)
    if isinstance(event, RequestPrepared):
        return msgspec.structs.replace(
            event, system=without_folders(event.system), own_system=without_folders(event.own_system)
        )
    return event


def without_folders(system: str | None) -> str | None:
    return with_folders(system, lambda folder: PureWindowsPath(folder).name)  # It splits at either kind of slash.


class Export(NamedTuple):
    events: list[Recorded]
    version: object

    @property
    def started(self) -> RunStarted:
        return cast(RunStarted, self.events[0])


def read_export(path: Path) -> Export:
    data = read_json(path, LARGEST_RECORDING)
    refuse_newer(path, isinstance(data, dict) and data.get("version"), FORMAT_VERSION)
    with reading_export(path):
        events = [from_data(event) for event in data["events"]]
        msgspec.json.encode(events)  # This refuses half of a surrogate pair, which a free-form field could hold.
        if not isinstance(events[0], RunStarted):
            raise ValueError("it does not begin with RunStarted")
        return Export(events, data.get("version"))


@contextmanager
def reading_export(path: Path) -> Iterator[None]:
    """An export may come from anyone, so whatever goes wrong in making sense of it is the file's fault."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, AssertionError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise SetupError(
            f"{path} is not a run that `checkrein export` wrote: {cause or 'an event is missing'}."
        ) from None
