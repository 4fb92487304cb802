"""The built-ins `glob` and `grep`."""

import contextlib
import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated, Literal

from pathspec import GitIgnoreSpec
from pydantic import Field

from .._base.errors import ToolError
from .._base.options import Pattern, compile_pattern
from .files import clipped
from .workspace import Workspace, is_secret, lines_of, read_regular_file

MOST_FILES = 10_000
LONGEST_PATTERN = 10_000
_GLOB_TOKENS = re.compile(r"\*\*/|\*\*|\[[^\]]+\]|\{[^{}]*\}|.", re.DOTALL)
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}

Lines = Annotated[int, Field(ge=0, le=100)]
Ignores = list[tuple[Path, GitIgnoreSpec]]


class SearchTools:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def glob(self, pattern: str, path: str = ".") -> str:
        """List the files that match a pattern such as **/*.py, newest first. Files that git ignores are left out."""
        found = sorted(self._files(path, pattern), key=_modified, reverse=True)
        return _listing([self._workspace.shown(file) for file in found], MOST_FILES)

    def grep(
        self,
        pattern: Annotated[str, Field(description="An RE2 regular expression.")],
        path: str = ".",
        glob: Annotated[str | None, Field(description="Search only files like this, such as *.py.")] = None,
        output_mode: Literal["files_with_matches", "content", "count"] = "files_with_matches",
        case_insensitive: bool = False,
        context: Lines = 0,
        context_before: Lines = 0,
        context_after: Lines = 0,
        limit: Annotated[int, Field(ge=1, le=10_000)] = 1000,
    ) -> str:
        """Search files, line by line."""
        matcher = _compiled(f"(?m{'i' if case_insensitive else ''}){pattern}")
        files = list(islice(self._files(path, f"**/{glob or '*'}"), MOST_FILES + 1))
        found = (
            line
            for file in files[:MOST_FILES]
            for line in self._search(file, matcher, output_mode, context_before or context, context_after or context)
        )
        unsearched = f"\n[Only the first {MOST_FILES:,} files were searched. Narrow the path.]"
        return _listing(list(islice(found, limit + 1)), limit) + (unsearched if len(files) > MOST_FILES else "")

    def _search(self, file: Path, matcher: Pattern, mode: str, before: int, after: int) -> Iterator[str]:
        name = self._workspace.shown(file)
        try:
            lines = lines_of(read_regular_file(file.resolve(), name)) or []
        except ToolError as error:
            yield f"[{error}]"
            return
        if matcher.search("\n".join(lines)) is None:  # One call for the many files that have no match.
            return
        hits = {number for number, line in enumerate(lines) if matcher.search(line) is not None}
        if mode != "content":
            yield from [f"{name}:{len(hits)}" if mode == "count" else name] if hits else []
            return
        for number in sorted(
            {near for hit in hits for near in range(max(0, hit - before), min(len(lines), hit + after + 1))}
        ):
            mark = ":" if number in hits else "-"
            yield f"{name}{mark}{number + 1}{mark}{clipped(lines[number])}"

    def _files(self, written: str, pattern: str) -> Iterator[Path]:
        start, root = self._workspace.resolve(written), self._workspace.root
        if not start.exists():
            raise ToolError(f"{written} does not exist.")
        if not start.is_dir():
            return iter([start])
        if len(pattern) > LONGEST_PATTERN:
            raise ToolError(f"The pattern is over the limit of {LONGEST_PATTERN:,} characters.")
        matcher = _compiled(_glob_expression(pattern.removeprefix(f"{start}/").removeprefix("./")))
        above = [folder for folder in reversed(start.parents) if folder.is_relative_to(root)]
        files = self._walk(start, [rules for folder in above for rules in _ignores_in(folder)])
        return (
            file
            for file in files
            if matcher.fullmatch(file.as_posix()[len(start.as_posix()) :].lstrip("/")) is not None
        )

    def _walk(self, folder: Path, ignores: Ignores) -> Iterator[Path]:
        """Never follows a link to a folder, and leaves out what `read` would refuse."""
        ignores = [*ignores, *_ignores_in(folder)]
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError:
            return
        for entry in entries:
            path, is_folder = folder / entry.name, entry.is_dir(follow_symlinks=False)
            if is_secret(entry.name + "/" * is_folder) or _is_ignored(entry.path + "/" * is_folder, ignores):
                continue
            if is_folder:
                yield from self._walk(path, ignores)
            elif entry.is_symlink():
                with contextlib.suppress(ToolError):
                    yield from [path] if self._workspace.resolve(str(path)).is_file() else []
            elif entry.is_file() and not self._workspace.is_journal(entry.path):
                yield path


def _ignores_in(folder: Path) -> Ignores:
    try:
        lines = lines_of(read_regular_file(folder / ".gitignore", "")) or []
        return [(folder, GitIgnoreSpec.from_lines(lines))]
    except ToolError, ValueError:
        return []


def _is_ignored(path: str, ignores: Ignores) -> bool:
    """The deepest file that has a rule for the path decides."""
    verdicts = (
        rules.check_file(path[len(str(folder)) :].lstrip(os.sep)).include for folder, rules in reversed(ignores)
    )
    return bool(next((verdict for verdict in verdicts if verdict is not None), False))


def _glob_expression(pattern: str) -> str:
    """A glob as an RE2 expression: `fnmatch` lets `*` cross folders, and has no braces."""

    def translate(token: str) -> str:
        if token.startswith("{") and len(token) > 1:
            return f"(?:{'|'.join(map(_glob_expression, token[1:-1].split(',')))})"
        if token.startswith("[") and len(token) > 1:
            return token.replace("[!", "[^", 1)
        return _WILDCARDS.get(token) or f"\\x{{{ord(token):x}}}"

    return "".join(map(translate, _GLOB_TOKENS.findall(pattern)))


def _compiled(expression: str) -> Pattern:
    try:
        return compile_pattern(expression)
    except ValueError as error:
        raise ToolError(f"The pattern {error}.") from None


def _modified(file: Path) -> float:
    try:
        return file.stat().st_mtime
    except OSError:
        return 0


def _listing(lines: list[str], limit: int) -> str:
    more = [f"[Only the first {limit:,} are shown.]"] if len(lines) > limit else []
    return "\n".join([*lines[:limit], *more]) or "Nothing matches."
