"""A call of the built-in `write` or `edit` as a diff that is safe to print."""

import difflib
from typing import Any

from .text import escape_controls, escape_json, shown_arguments

_MOST_LINES = 200
_LONGEST_LINE = 400
_MOST_COMPARED = 1000  # Comparing takes quadratic time.


def file_diff(name: str, arguments: dict[str, Any]) -> tuple[str, bool] | None:
    """The diff, and whether it is whole. It is made from the arguments alone, so no file is read before approval."""
    match name, arguments:
        case "write", {"content": str(content), **others}:
            changes = [f"+{line}" for line in content.removesuffix("\n").split("\n", _MOST_LINES)]
            is_whole = True
        case "edit", {"old_string": str(before), "new_string": str(after), **others}:
            old, new = before.split("\n"), after.split("\n")
            changes = list(difflib.unified_diff(old[:_MOST_COMPARED], new[:_MOST_COMPARED], lineterm=""))[3:]
            is_whole = max(len(old), len(new)) <= _MOST_COMPARED
        case _:
            return None
    lines = [f"  {name} {shown_arguments(others)}", *changes]
    shown = [line[:_LONGEST_LINE] for line in lines[:_MOST_LINES]]
    return "\n".join(escape_json(escape_controls(line)) for line in shown), is_whole and shown == lines
