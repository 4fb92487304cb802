"""Rewrites the variables of editors' settings, such as `${workspaceFolder}`, for an agent file."""

import json
import os
import re
from itertools import chain, count
from pathlib import Path
from typing import Any

from .._base.credentials import sounds_secret

_VARIABLE = re.compile(r"\$\{\{\s*([^{}]+?)\s*\}\}|\$\{([^{}]+)\}|\{(env:\w+)\}")
_FROM_ENVIRONMENT = re.compile(r"(?:env:|localEnv:|secrets\.)?([A-Za-z_]\w*)(?::-(.*))?", re.ASCII)


class EditorVariables:
    """What the editor knows is filled in. The rest become environment variables, each with a note."""

    def __init__(self, source: Path, servers: Any, inputs: Any, notes: list[str]) -> None:
        listed = inputs if isinstance(inputs, list) else []
        self._inputs = {f"input:{one.get('id')}": one for one in listed if isinstance(one, dict)}
        self._notes = notes
        self._names: dict[object, str] = {}
        # The variables that the file itself reads already have a meaning.
        self._taken = set(re.findall(r"(?:[{$]|[eE]nv:|secrets\.)\s*([A-Z]\w*)", json.dumps(servers)))
        workspace = _workspace_of(source.absolute())
        self._known = {
            **dict.fromkeys(("workspaceFolder", "workspaceRoot", "cwd"), str(workspace)),
            **dict.fromkeys(("workspaceFolderBasename", "workspaceRootFolderName"), workspace.name),
            **dict.fromkeys(("pathSeparator", "/"), os.sep),
            "userHome": os.path.expanduser("~"),
        }

    def rewrite(self, text: str) -> str:
        return _VARIABLE.sub(lambda found: self._replacement(found[1] or found[2] or found[3]), text)

    def new_name(self, words: str, stands_for: object) -> str:
        """A valid name for a variable, which stands for nothing else in the file."""
        stem = re.sub("[^A-Z0-9]+", "_", words.upper()).strip("_")
        stem = stem if stem[:1].isalpha() else f"MCP_{stem}"
        if (key := (stem, stands_for)) not in self._names:
            names = chain([stem], (f"{stem}_{number}" for number in count(2)))
            self._names[key] = next(name for name in names if name not in self._taken)
            self._taken.add(self._names[key])
        return self._names[key]

    def _replacement(self, written: str) -> str:
        if written in self._known:
            self._note(f"${{{written}}} became {self._known[written]}.")
            return self._known[written]
        if found := _FROM_ENVIRONMENT.fullmatch(written):
            name, default, purpose = found[1], found[2], "the file reads it"
        else:
            asked = self._inputs.get(written, {})
            name = self.new_name(written, written)  # With its prefix, or `input:path` would read PATH.
            default = None if asked.get("password") else asked.get("default")
            purpose = f"it stands for ${{{written}}}" + (f" ({about})" if (about := asked.get("description")) else "")
        if default is None or "}" in str(default) or (default and sounds_secret(name)):
            self._note(f"Set {name} in the environment: {purpose}.")
            return f"${{{name}}}"
        return f"${{{name}:-{default}}}"

    def _note(self, note: str) -> None:
        if note not in self._notes:
            self._notes.append(note)


def _workspace_of(source: Path) -> Path:
    """The project that holds the file. Settings for all of a user's projects mean the one that is open."""
    folder = Path(os.path.normpath(source.parent))
    project = folder.parent if folder.name.startswith(".") else folder
    is_global = project == Path(os.path.expanduser("~")) or "User" in folder.parts[-4:] or not source.is_file()
    return Path.cwd() if is_global else project
