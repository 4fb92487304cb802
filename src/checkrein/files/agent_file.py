"""An agent file: the keywords of `Agent`, in YAML."""

import os
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, ValidationError

from ..errors import Location, SetupError
from ..providers.mock import Mock, MockCall, MockTurn
from ..providers.table import canonical_provider
from ..settings import Settings
from ..tools.mcp.settings import MCPSettings
from ..validation import Options, explain, setting_name
from .document import Document

# Never in text for the model: a variable may hold a secret, and a prompt may hold code.
_TAKE_VARIABLES = {"model", "provider", "base_url", "api_key", "mcp"}
_VARIABLE = re.compile(r"\$(\$?)\{(\w+)(?::-([^}]*))?\}")


class ScriptedCall(Options):
    name: str
    arguments: dict[str, Any] = Field(default_factory=dict)


class ScriptedReply(Options):
    text: str = ""
    thinking: str = ""
    calls: tuple[ScriptedCall, ...] = ()


_Reply = Annotated[
    ScriptedReply, BeforeValidator(lambda it: {"text": it} if isinstance(it, str) else it, str | ScriptedReply)
]


class FileSettings(Settings, title="Checkrein agent"):
    """A Checkrein agent file."""

    model: str | None = None
    """provider/model, such as anthropic/claude-sonnet-5. Without it, the first provider that has a key."""
    provider: str | None = None
    """The provider, if `model` does not include it."""
    prompt: str | None = None
    """What to do. The command line may replace it."""
    mcp: dict[str, MCPSettings] = Field(default_factory=dict)
    """MCP servers, by name."""
    script: tuple[_Reply, ...] | None = None
    """The replies of the model `mock`, in order."""


@dataclass
class AgentFile:
    document: Document
    settings: FileSettings
    secrets: list[str]

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        document = Document(Path(path).expanduser())
        if not isinstance(document.data, dict):
            raise SetupError(
                f"{document.place(())}: An agent file holds settings, such as `model: ...`; this has none."
            )
        secrets: list[str] = []
        data = {
            name: _expand(value, (name,), document, secrets) if setting_name(name) in _TAKE_VARIABLES else value
            for name, value in document.data.items()
        }
        try:
            return cls(document, FileSettings.model_validate(data), secrets)
        except ValidationError as error:
            raise SetupError("\n".join(f"{document.place(at)}: {words}" for at, words in explain(error))) from None

    def keywords(self, overrides: dict[str, Any]) -> dict[str, Any]:
        """The keywords for `Agent`."""
        settings, folder = self.settings, self.document.path.absolute().parent
        keywords = {name: getattr(settings, name) for name in Settings.model_fields}
        if keywords["api_key"] is not None:
            keywords["api_key"] = keywords["api_key"].get_secret_value()
        keywords["model"] = self._model()
        if _provider_of(keywords["model"]) not in (None, "mock", _provider_of((keywords | overrides)["model"])):
            keywords |= {"api_key": None, "base_url": None, "price": None}  # These were for the file's provider.
        keywords |= overrides
        if settings.script is not None and keywords["model"] == "mock":
            keywords["model"] = Mock(_turn(reply) for reply in settings.script)
        servers = [
            server.model_copy(
                update={"name": name, "cwd": server.command and folder / (server.cwd or Path()).expanduser()}
            )
            for name, server in settings.mcp.items()
        ]
        return keywords | {"tools": [*servers, *overrides.get("tools", ())]}

    def _model(self) -> str | None:
        provider, model = self.settings.provider, self.settings.model
        named = "/".join(filter(None, [provider, model])) or None
        return "mock" if _provider_of(named) == "mock" else named

    def place(self, setting: Location) -> str:
        return self.document.place(("provider",) if setting == ("model",) and self.settings.provider else setting)


def _provider_of(model: object) -> str | None:
    return canonical_provider(model.partition("/")[0]) if isinstance(model, str) else None


def _turn(reply: ScriptedReply) -> MockTurn:
    return MockTurn(reply.text, [MockCall(call.name, call.arguments) for call in reply.calls], reply.thinking)


def _expand(value: Any, location: Location, document: Document, secrets: list[str]) -> Any:
    """Fill in `${NAME}` and `${NAME:-default}`, and collect the values as secrets."""
    if isinstance(value, str) and setting_name(location[-1]) == "command" and len(location) == 3:
        with suppress(ValueError):  # Validation reports it.
            value = shlex.split(value)  # First, so that a variable's value stays one word.
    if isinstance(value, dict):
        return {key: _expand(item, (*location, key), document, secrets) for key, item in value.items()}
    if isinstance(value, list):
        return [_expand(item, (*location, n), document, secrets) for n, item in enumerate(value)]

    def fill(found: re.Match[str]) -> str:
        escaped, name, default = found.groups()
        if escaped:
            return found[0][1:]
        if not (given := os.environ.get(name)) and default is None:
            raise SetupError(f"{document.place(location)}: The environment variable {name} is not set.")
        # Tools return paths, and the model has to be able to use them.
        if given and setting_name(location[0]) not in ("model", "provider") and not os.path.exists(given):
            secrets.append(given.strip())
        return given or default

    return _VARIABLE.sub(fill, value) if isinstance(value, str) else value
