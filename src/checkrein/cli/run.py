"""`checkrein run`."""

import dataclasses
import mimetypes
import select
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from .._base.errors import SetupError
from .._base.files import LARGEST_INPUT, as_text, read_limited, stdin_text
from .._base.text import json_for_stdout
from ..journal.journal import Journal
from ..types.events import CallWaiting, ModelResponded, RunStarted, SubAgentEvent
from ..types.messages import Media, Message
from ..types.result import Result
from .journals import journal_option
from .loading import journal_of, load_for_running, parse_context
from .view import conclude
from .watch import watch

if TYPE_CHECKING:
    from .cluster import Cluster

_STDIN_WAIT = 3.0
_BINARY = ("image/png", "image/jpeg", "image/gif", "image/he", "audio/", "video/mp", "video/webm", "video/quicktime")


def run_file(
    file: Path,
    prompt: str | None,
    attachments: list[Path],
    model: str | None,
    run_id: str | None,
    context: str | None,
    journal: str | None,
    cluster: Cluster | None,
    *,
    as_json: bool,
) -> int:
    for_whom = parse_context(context)
    if not cluster:
        agent = load_for_running(file, model, journal)
        stream = agent.stream(_prompt(prompt, attachments, file, agent.prompt), run_id=run_id, context=for_whom)
        return present(stream, journal_of(agent), as_json=as_json)
    if model:
        raise SetupError("--model does not go with --temporal: the workers' agent names the model.")
    remote = cluster.agent(file, journal)
    parts = _prompt(prompt, attachments, file, remote.prompt)
    return cluster.present(remote, remote.stream(parts, run_id=run_id, context=for_whom), as_json=as_json)


def _prompt(given: str | None, attachments: list[Path], file: Path, in_file: str | None) -> list[str | Media]:
    attached = [_attachment(path) for path in attachments]
    if given == "-":
        given = _read_stdin()
    elif given is None and Path("-") not in attachments and _piped(patient=not in_file):
        given = _read_stdin() or None
    text = in_file if given is None else given
    if text is None and not attached:
        raise SetupError(f"There is no prompt. Give one after the file's name, on stdin, or as `prompt` in {file}.")
    return [text or "", *attached]


def present(stream: Any, journal: Journal | None, *, as_json: bool, resume_options: str = "") -> int:
    """Show a run as it goes, then its ending. Gives the exit code."""
    try:
        result = watch(stream, saved=journal is not None)
    finally:
        if as_json and stream.result:  # Also after an error or Ctrl-C: what was done and spent.
            print(json_for_stdout(_for_stdout(stream.result).to_json()))
    return conclude(result, journal_option(journal), resume_options, with_answer=not as_json)


def _for_stdout(result: Result[Any]) -> Result[Any]:
    """Rejected text never reaches stdout, so where answers are checked, the events lose the model's words."""
    if not any(isinstance(event, RunStarted) and event.holds_answers for event in result.events):
        return result
    events = [
        msgspec.structs.replace(event, message=Message("assistant", ())) if isinstance(event, ModelResponded) else event
        for event in result.events
        if not isinstance(event, SubAgentEvent | CallWaiting)
    ]
    waits = [msgspec.structs.replace(wait, answer=None) for wait in result.waiting_for]
    return dataclasses.replace(result, events=events, text=result.text if result.ok else "", waiting_for=waits)


def _piped(*, patient: bool) -> bool:
    """Whether stdin brings a prompt. If the file has one, a pipe that was merely inherited must not hang the run."""
    if sys.stdin is None or sys.stdin.isatty():
        return False
    if patient or sys.platform == "win32" or select.select([sys.stdin], [], [], _STDIN_WAIT)[0]:
        return True
    print("Nothing came on stdin, so the file's prompt is used. Pass - as the prompt to wait.", file=sys.stderr)
    return False


def _read_stdin() -> str:
    return stdin_text(sys.stdin.buffer.read).strip() if sys.stdin else ""


def _attachment(path: Path) -> str | Media:
    if path == Path("-"):
        return _read_stdin()
    if path.suffix.lower() in (".webp", ".pdf") or str(mimetypes.guess_type(path)[0]).startswith(_BINARY):
        return Media.from_file(path)
    return f"File {path.name}:\n{as_text(read_limited(path, LARGEST_INPUT), path)}"
