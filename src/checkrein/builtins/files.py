"""The built-ins `read`, `write` and `edit`."""

import os
import threading
from itertools import pairwise
from pathlib import Path
from typing import Annotated

from pydantic import Field

from .._base.errors import ToolError
from .._base.files import write_atomically
from .._base.text import start_of
from ..tools.context import current_call
from ..types.messages import Media
from .workspace import Workspace, lines_of, read_regular_file

LARGEST_WRITE = 10 * 2**20
LONGEST_LINE = 2000
_MEDIA = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".gif": "image/gif",
    ".webp": "image/webp",
    ".pdf": "application/pdf",
}

_editing = threading.Lock()  # Two edits of one file in one turn must both take effect.


def clipped(line: str) -> str:
    return line if len(line) <= LONGEST_LINE else f"{start_of(line, LONGEST_LINE)} [line cut]"


class FileTools:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def read(
        self,
        file_path: str,
        offset: Annotated[int, Field(ge=1, description="The first line to return.")] = 1,
        limit: Annotated[int, Field(ge=1, le=10_000, description="How many lines.")] = 2000,
    ) -> str | Media:
        """Read a file. Text comes with line numbers; images and PDFs come as they are."""
        path = self._workspace.resolve(file_path)
        content = read_regular_file(path, file_path)
        if mime_type := _MEDIA.get(path.suffix.lower()):
            return Media(content, mime_type, path.name)
        if (lines := lines_of(content)) is None:
            raise ToolError(f"{file_path} is not UTF-8 text.")
        shown = [
            f"{number:6}\t{clipped(line)}" for number, line in enumerate(lines[offset - 1 : offset - 1 + limit], offset)
        ]
        if len(shown) < len(lines) or not lines:
            shown.append(f"[The file has {len(lines)} lines.]")
        return "\n".join(shown)

    def write(self, file_path: str, content: str) -> str:
        """Create a new file, and its folders. To change a file that exists, use edit."""
        path = self._workspace.resolve(file_path, to_change=True)
        if os.path.lexists(path):
            raise ToolError(f"{file_path} exists. Read it, then use edit.")
        _check_size(len(data := content.encode()))
        _put(path, data, file_path, replacing=False)
        return f"Wrote {len(data):,} bytes to {self._workspace.shown(path)}."

    def edit(
        self,
        file_path: str,
        old_string: Annotated[str, Field(min_length=1)],
        new_string: str,
        replace_all: bool = False,
    ) -> str:
        """Replace exact text in a file that you have read. It must occur once, unless replace_all is set."""
        path = self._workspace.resolve(file_path, to_change=True)
        if not self._was_seen(path):
            raise ToolError(f"Read {file_path} before you edit it.")
        old, new = old_string.encode(), new_string.encode()
        with _editing:
            content = read_regular_file(path, file_path)  # As bytes, so that nothing but the match changes.
            if b"\r\n" in content and (old not in content or content.count(b"\r\n") == content.count(b"\n")):
                old, new = (text.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n") for text in (old, new))
            if (found := content.count(old)) != 1 and not (found and replace_all):
                advice = "Give more of the text around it, or set replace_all." if found else "Read the file again."
                raise ToolError(f"old_string occurs {found} times in {file_path}. {advice}")
            _check_size(found * len(new))
            _put(path, content.replace(old, new), file_path, replacing=True)
        return f"Made {found} replacement{'' if found == 1 else 's'} in {self._workspace.shown(path)}."

    def _was_seen(self, path: Path) -> bool:
        seen = {
            str((result.made_with or call.arguments).get("file_path"))
            for asked, answered in pairwise(current_call()[0].state.conversation.messages)
            for call, result in zip(asked.tool_calls, answered.tool_results, strict=True)
            if call.name in ("read", "write") and result.outcome == "ok"
        }
        likely_first = sorted(seen, key=lambda written: not written.endswith(path.name))  # Resolving a path is slow.
        return any(os.path.realpath(self._workspace.root / written) == str(path) for written in likely_first)


def _check_size(size: int) -> None:
    if size > LARGEST_WRITE:
        raise ToolError(f"One call may write at most {LARGEST_WRITE >> 20} MiB.")


def _put(path: Path, data: bytes, shown: str, *, replacing: bool) -> None:
    try:
        write_atomically(path, data, may_replace=replacing)
    except OSError as error:
        raise ToolError(f"Cannot write {shown}: {error.strerror}.") from None
