"""`checkrein init`."""

import io
import shlex
import sys
from importlib.resources import files
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from .._base.errors import SetupError
from .._base.text import escape_controls
from ..models.providers import first_with_key, split_model
from .mcp_json import Imported, import_servers

SCHEMA = files("checkrein.config") / "agent.schema.json"
_SCHEMA_COPY = "checkrein.schema.json"
_MCP_EXAMPLE = """\
# mcp:
#   time:
#     command: [uvx, mcp-server-time]
#     allow: [get_current_time]    # only the tools that you name are offered
"""


def write_agent_file(file: Path, source: Path | None, model: str | None) -> None:
    imported = import_servers(source) if source else Imported()
    model = _model(model, imported.notes)
    settings = {"model": model, "system": "You are a careful assistant. Answer briefly.", "prompt": "Say hello."}
    servers = _yaml({"mcp": imported.servers}) if imported.servers else _MCP_EXAMPLE
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("x", encoding="utf-8") as new:
            new.write(f"# yaml-language-server: $schema={_SCHEMA_COPY}\n{_yaml(settings)}\n{servers}")
        file.with_name(_SCHEMA_COPY).write_bytes(SCHEMA.read_bytes())
    except OSError as error:
        raise SetupError(f"Cannot write {error.filename}: {error.strerror}. Name another file.") from None
    name = shlex.quote(str(file))
    lines = [f"Wrote {file}, and {_SCHEMA_COPY} for your editor.", *imported.notes]
    lines += ["Every call will ask you first. List the tools that need not under `allow`."] if imported.servers else []
    print(
        escape_controls("\n".join([*lines, f"Next: checkrein check {name}, then checkrein run {name}"])),
        file=sys.stderr,
    )


def _model(given: str | None, notes: list[str]) -> str:
    if given == "mock":
        return given
    try:
        provider, name = split_model(given or first_with_key().name)
    except SetupError:
        if given:
            raise
        notes.append("No API key is set, so the model is `mock`, which only echoes. Change `model` to use a real one.")
        return "mock"
    return f"{provider.name}/{name}"


def _yaml(data: dict[str, Any]) -> str:
    yaml, text = YAML(), io.StringIO()
    yaml.width = 1000
    yaml.indent(sequence=4, offset=2)
    yaml.dump(data, text)
    return text.getvalue()
