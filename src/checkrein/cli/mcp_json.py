"""Reads the `mcpServers` JSON that desktop assistants and editors keep, as the `mcp` section of an agent file."""

import json
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from .._base.credentials import command_secrets, path_secrets, sounds_secret
from .._base.errors import SetupError
from .._base.files import read_json
from .._base.secrets import SHORTEST_SECRET
from .._base.text import well_formed
from .editor_variables import EditorVariables

MOST_SECRETS = 100
_TOKEN_LIKE = re.compile(r"(?=.*\d)(?=.*[a-zA-Z])[\w.=+-]{20,}")
_SECTIONS = ("mcpservers", "servers", "mcp.servers", "context_servers")
# Where VS Code's settings, workspaces and dev containers keep a section.
_AROUND = ("mcp", "settings", "customizations", "vscode")
_ADDRESSES = ("url", "serverurl", "httpurl")
_READ = {
    "command",
    "args",
    "env",
    "cwd",
    *_ADDRESSES,
    "headers",
    "type",
    "transport",
    "disabled",
    "enabled",
    "envfile",
    "autoapprove",
    "alwaysallow",
}


@dataclass
class Imported:
    servers: dict[str, dict[str, Any]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """What the user has to know or do."""


def import_servers(path: Path) -> Imported:
    if not (found := _section_in(read_json(path, from_editor=True))):
        raise SetupError(f"{path}: The file has no servers under `mcpServers` or `servers`.")
    entries, inputs = found
    imported = Imported()
    variables = EditorVariables(path, entries, inputs, imported.notes)
    for name, written in entries.items():
        entry = _in_one_form(_lowered(written))
        if entry.get("disabled") is True or entry.get("enabled") is False:
            imported.notes.append(f"{name} is disabled, and was left out.")
        elif str(entry.get("type") or entry.get("transport")).lower() in ("sse", "websocket", "ws"):
            imported.notes.append(f"{name} was left out: only stdio and streamable HTTP are supported.")
        else:
            imported.servers[name] = _server(f"{path}: The server {name!r}", name, entry, variables, imported.notes)
    return imported


def _lowered(data: Any) -> dict[str, Any]:
    return {key.lower(): value for key, value in data.items()} if isinstance(data, dict) else {}


def _section_in(data: Any) -> tuple[dict[str, Any], Any] | None:
    """The servers by name, and the `inputs` that are listed beside them."""
    holder = _lowered(data)
    if isinstance(section := next(filter(None, map(holder.get, _SECTIONS)), None), dict):
        return section, holder.get("inputs") or holder.get("mcp.inputs")
    if holder and all(_lowered(entry).keys() & {"command", *_ADDRESSES} for entry in data.values()):
        return data, None  # Servers with no section around them.
    return next(filter(None, (_section_in(holder[key]) for key in _AROUND if key in holder)), None)


def _in_one_form(entry: dict[str, Any]) -> dict[str, Any]:
    """Editors also write a command as a mapping, as a list, or as one line with its arguments."""
    command = entry.get("command")
    if "environment" in entry:
        entry.setdefault("env", entry.pop("environment"))
    if isinstance(command, dict):
        return (
            entry | {"command": command.get("path")} | {key: command[key] for key in command.keys() & {"args", "env"}}
        )
    if isinstance(command, str) and not entry.get("args") and re.match(r"[\w.-]+ [^\\]*$", command):
        with suppress(ValueError):
            command = shlex.split(command)
    if isinstance(command, list) and command and not entry.get("args"):
        return entry | {"command": command[0], "args": command[1:]}
    return entry


def _server(
    label: str, name: str, entry: dict[str, Any], variables: EditorVariables, notes: list[str]
) -> dict[str, Any]:
    for key, kind in (("args", list), ("env", dict), ("headers", dict), ("command", str), ("cwd", str)):
        if not isinstance(entry.get(key) or kind(), kind):
            raise SetupError(f"{label} has a `{key}` that is not a {kind.__name__}.")

    def text_of(value: Any) -> str:
        return variables.rewrite(well_formed(value) if isinstance(value, str) else json.dumps(value))

    def keep_out(text: str, secret: str, variable: str, where: str) -> str:
        """The text with a variable in place of the secret: agent files get committed."""
        if not secret or secret not in text or "${" in secret:
            return text
        if len(kept_out) == MOST_SECRETS:
            raise SetupError(f"{label} has over {MOST_SECRETS} secrets.")
        variable = variables.new_name(variable, secret)
        notes.append(f"Set {variable} in the environment: the secret in {where} of {name} was not copied.")
        kept_out[secret] = f"${{{variable}}}"
        return kept_out[secret].join(text.rsplit(secret, 1))

    def without_copies(value: Any) -> Any:
        """A secret may be written again in a place that does not mark it as one."""
        if isinstance(value, dict):
            return {key: without_copies(item) for key, item in value.items()}
        if isinstance(value, list):
            return [without_copies(item) for item in value]
        for secret, variable in kept_out.items():
            value = value.replace(secret, variable) if len(secret) >= SHORTEST_SECRET else value
        return value

    def without_secrets(words: list[str], where: str, *known: str) -> list[str]:
        for secret in dict.fromkeys([*command_secrets(words), *known]):
            variable = f"{name}_secret_{next(numbers)}"
            at = max(range(len(words)), key=lambda n: (secret in words[n], words[n].endswith(secret)))
            words[at] = keep_out(words[at], secret, variable, where)
        return words

    def named_values(section: str, prefix: str) -> dict[str, str]:
        values = {}
        for key, value in (entry.get(section) or {}).items():
            if value is None:  # VS Code's way to leave a variable unset.
                continue
            text = text_of(re.sub(r"^(\w+ )?\$([A-Z][A-Z_]*)$", r"\1${\2}", value) if isinstance(value, str) else value)
            secret = (
                re.sub(r"^(Bearer|Basic|Token)\s", "", text)
                if sounds_secret(key) or _TOKEN_LIKE.fullmatch(text)
                else ""
            )
            (values[key],) = without_secrets([keep_out(text, secret, prefix + key, key)], key)
        return values

    numbers = count(1)
    kept_out: dict[str, str] = {}
    server: dict[str, Any]
    if command := entry.get("command"):
        words = without_secrets([text_of(word) for word in (command, *(entry.get("args") or ()))], "the command")
        server = {"command": words, "env": named_values("env", "")}
    elif url := next(filter(None, map(entry.get, _ADDRESSES)), None):
        (url,) = without_secrets([url := text_of(url)], "the URL", *path_secrets(url))
        server = {"url": url, "headers": named_values("headers", f"{name}_")}
    else:
        raise SetupError(f"{label} has neither `command` nor `url`.")
    if env_file := entry.get("envfile"):
        notes.append(f"{name}: its envFile, {text_of(env_file)}, is not read. List its variables under `env`.")
    if unread := sorted(entry.keys() - _READ):
        notes.append(f"{name}: {', '.join(unread)} had no equivalent, and was left out.")
    # The programs that keep these files ask before each call, except of the tools that they list.
    allowed = entry.get("autoapprove") or entry.get("alwaysallow")
    cwd = command and text_of(entry.get("cwd") or "")
    server = without_copies(server) | {"cwd": cwd, "allow": allowed, "ask": "*"}
    return {key: value for key, value in server.items() if value}
