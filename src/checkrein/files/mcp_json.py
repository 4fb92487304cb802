"""Reads the `mcpServers` JSON that desktop assistants and editors keep, as the `mcp` section of an agent file."""

import json
import re
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from ..errors import SetupError
from ..reading import read_json
from ..redaction import SHORTEST_SECRET, command_secrets, sounds_secret, well_formed

MOST_SECRETS = 100
_TOKEN_LIKE = re.compile(r"(?=.*\d)(?=.*[a-zA-Z])[\w.=+-]{20,}")
_READ = {
    "command",
    "args",
    "env",
    "cwd",
    "url",
    "serverurl",
    "httpurl",
    "headers",
    "type",
    "transport",
    "disabled",
    "autoapprove",
    "alwaysallow",
}


@dataclass
class Imported:
    servers: dict[str, dict[str, Any]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """What the user has to know or do."""


def import_servers(path: Path) -> Imported:
    top = _lowered(read_json(path))
    entries = top.get("mcpservers") or top.get("servers")
    if not isinstance(entries, dict):
        raise SetupError(f"{path}: The file has no servers under `mcpServers`.")
    imported = Imported()
    for name, entry in entries.items():
        entry = _lowered(entry)
        if entry.get("disabled") is True:
            imported.notes.append(f"{name} is disabled, and was left out.")
        elif str(entry.get("type") or entry.get("transport")).lower() in ("sse", "websocket", "ws"):
            imported.notes.append(f"{name} was left out: only stdio and streamable HTTP are supported.")
        else:
            imported.servers[name] = _server(f"{path}: The server {name!r}", name, entry, imported.notes)
    return imported


def _lowered(data: Any) -> dict[str, Any]:
    return {key.lower(): value for key, value in data.items()} if isinstance(data, dict) else {}


def _server(label: str, name: str, entry: dict[str, Any], notes: list[str]) -> dict[str, Any]:
    for key, kind in (("args", list), ("env", dict), ("headers", dict), ("command", str), ("cwd", str)):
        if not isinstance(entry.get(key) or kind(), kind):
            raise SetupError(f"{label} has a `{key}` that is not a {kind.__name__}.")

    def text_of(value: Any) -> str:
        text = well_formed(value) if isinstance(value, str) else json.dumps(value)
        return re.sub(r"\$\{(?:env|input):([\w-]+)\}", lambda found: f"${{{_variable(found[1])}}}", text)

    def keep_out(text: str, secret: str, variable: str, where: str) -> str:
        """The text with a variable in place of the secret: agent files get committed."""
        if not secret or secret not in text or "${" in secret:
            return text
        if len(kept_out) == MOST_SECRETS:
            raise SetupError(f"{label} has over {MOST_SECRETS} secrets.")
        notes.append(f"Set {_variable(variable)} in the environment: the secret in {where} of {name} was not copied.")
        kept_out[secret] = f"${{{_variable(variable)}}}"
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

    def without_secrets(words: list[str], where: str) -> list[str]:
        for secret in dict.fromkeys(command_secrets(words)):
            variable = f"{name}_secret_{next(numbers)}"
            at = max(range(len(words)), key=lambda n: (secret in words[n], words[n].endswith(secret)))
            words[at] = keep_out(words[at], secret, variable, where)
        return words

    def named_values(section: str, prefix: str) -> dict[str, str]:
        values = {}
        for key, value in (entry.get(section) or {}).items():
            text = text_of(value)
            secret = (
                re.sub("^(Bearer|Basic|Token) ", "", text) if sounds_secret(key) or _TOKEN_LIKE.fullmatch(text) else ""
            )
            (values[key],) = without_secrets([keep_out(text, secret, prefix + key, key)], key)
        return values

    numbers = count(1)
    kept_out: dict[str, str] = {}
    server: dict[str, Any]
    if command := entry.get("command"):
        words = without_secrets([text_of(word) for word in (command, *(entry.get("args") or ()))], "the command")
        server = {"command": words, "env": named_values("env", "")}
    elif url := entry.get("url") or entry.get("serverurl") or entry.get("httpurl"):
        server = {"url": without_secrets([text_of(url)], "the URL")[0], "headers": named_values("headers", f"{name}_")}
    else:
        raise SetupError(f"{label} has neither `command` nor `url`.")
    if unread := sorted(entry.keys() - _READ):
        notes.append(f"{name}: {', '.join(unread)} had no equivalent, and was left out.")
    # The programs that keep these files ask before each call, except of the tools that they list.
    allowed = entry.get("autoapprove") or entry.get("alwaysallow")
    server = without_copies(server) | {"cwd": command and entry.get("cwd"), "allow": allowed, "ask": "*"}
    return {key: value for key, value in server.items() if value}


def _variable(words: str) -> str:
    return re.sub("[^A-Z0-9]+", "_", words.upper()).strip("_")
