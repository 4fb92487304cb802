"""Rewrites the variables of editors' settings, such as `${workspaceFolder}`, for an agent file."""

import os
import re
from pathlib import Path
from typing import Any

from .._base.credentials import sounds_secret

_VARIABLE = re.compile(r"\$\{\{\s*([^{}]+?)\s*\}\}|\$\{([^{}]+)\}|\{(env:\w+)\}")
_FROM_ENVIRONMENT = re.compile(r"(?:env:|localEnv:|secrets\.)?(\w+)(?::-(.*))?")


class EditorVariables:
    """What the editor knows is filled in. The rest become environment variables, each with a note."""

    def __init__(self, source: Path, inputs: Any, notes: list[str]) -> None:
        listed = inputs if isinstance(inputs, list) else []
        self._inputs = {f"input:{one.get('id')}": one for one in listed if isinstance(one, dict)}
        self._notes = notes
        workspace = _workspace_of(source.absolute())
        self._known = {
            **dict.fromkeys(("workspaceFolder", "workspaceRoot", "cwd"), str(workspace)),
            **dict.fromkeys(("workspaceFolderBasename", "workspaceRootFolderName"), workspace.name),
            **dict.fromkeys(("pathSeparator", "/"), os.sep),
            "userHome": os.path.expanduser("~"),
        }

    def rewrite(self, text: str) -> str:
        return _VARIABLE.sub(lambda found: self._replacement(found[1] or found[2] or found[3]), text)

    def _replacement(self, written: str) -> str:
        if written in self._known:
            self._note(f"${{{written}}} became {self._known[written]}.")
            return self._known[written]
        if found := _FROM_ENVIRONMENT.fullmatch(written):
            name, default, purpose = found[1], found[2], "the file reads it"
        else:
            asked = self._inputs.get(written, {})
            name = variable_name(written.removeprefix("input:")) or "UNNAMED"
            default = None if asked.get("password") else asked.get("default")
            purpose = f"it stands for ${{{written}}}" + (f" ({about})" if (about := asked.get("description")) else "")
        if default is None or "}" in str(default) or (default and sounds_secret(name)):
            self._note(f"Set {name} in the environment: {purpose}.")
            return f"${{{name}}}"
        return f"${{{name}:-{default}}}"

    def _note(self, note: str) -> None:
        if note not in self._notes:
            self._notes.append(note)


def variable_name(words: str) -> str:
    return re.sub("[^A-Z0-9]+", "_", words.upper()).strip("_")


def _workspace_of(source: Path) -> Path:
    """The project that holds the file. Settings for all of a user's projects mean the one that is open."""
    folder = Path(os.path.normpath(source.parent))
    project = folder.parent if folder.name.startswith(".") else folder
    is_global = project == Path(os.path.expanduser("~")) or "User" in folder.parts[-4:] or not source.is_file()
    return Path.cwd() if is_global else project
