"""The built-ins by name."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .._base.errors import SetupError, did_you_mean
from ..tools.base import Tool
from ..tools.function import function_tool, tool
from . import control
from .files import FileTools
from .search import SearchTools
from .workspace import Workspace

FILE_TOOLS = ("read", "glob", "grep", "write", "edit")
NAMES = (*FILE_TOOLS, "log", "emit", "sleep", "assert", "prompt", "spawn_agent", "complete")


def builtin_name(written: str) -> str:
    name = written.strip().lower().removeprefix("nika:")
    if name not in NAMES:
        hint = " It belongs to nika's workflow engine." if name == "run" else did_you_mean(name, NAMES)
        hint = " For a function, build the agent in Python." if ":" in name else hint
        raise SetupError(
            f"There is no built-in tool {written!r}.{hint} The built-ins are: {', '.join(NAMES)}.",
            setting=("tools", written),
        )
    return name


def builtin_tool(name: str, workspace: Workspace) -> Tool:
    files, search = FileTools(workspace), SearchTools(workspace)
    functions: dict[str, Callable[..., Any]] = {
        "read": files.read,
        "write": files.write,
        "edit": files.edit,
        "glob": search.glob,
        "grep": search.grep,
        "log": control.log,
        "emit": control.emit,
        "sleep": control.sleep,
        "assert": control.assert_that,
        "prompt": control.prompt,
    }
    made = function_tool(tool(functions[name], name=name, idempotent=name not in ("write", "edit", "emit")))
    waits = name in ("sleep", "prompt")  # `sleep` has its own limit, and `prompt` waits for a person.
    return replace(made, built_in=True, timeout=None if waits else made.timeout)
