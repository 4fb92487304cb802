"""An MCP server, as the caller describes it."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from ...redaction import command_secrets, sounds_secret
from ...remote.settings import ServerSettings
from ...validation import Names
from ..base import DEFAULT_TIMEOUT

_LAUNCHERS = re.compile(r"(uvx?|npx|pipx|bunx|node|python[\d.]*|docker|run|tool)(\.exe|\.cmd)?|-.*")


def _words(command: Any) -> Any:
    if isinstance(command, str):
        return shlex.split(command)
    return (
        [os.fspath(word) if isinstance(word, os.PathLike) else word for word in command]
        if isinstance(command, list | tuple)
        else command
    )


class MCPSettings(ServerSettings):
    """An MCP server: either a `command` to start, or a `url` to reach."""

    command: Annotated[tuple[str, ...], Field(min_length=1), BeforeValidator(_words, str | list[str])] | None = None
    """The program and its arguments. No shell reads them."""
    allow: Names = ()
    """The tools to offer, or "*" for all."""
    ask: Names = ()
    """Tools to offer that need a person's approval for every call, or "*" for all that `allow` does not name."""
    idempotent: Names = ()
    """Tools that may be repeated after a call whose outcome is unknown, or "*"."""
    env: dict[str, str] = Field(default_factory=dict)
    """Variables for the command. It inherits only a few basic ones, such as PATH and HOME."""
    cwd: Path | None = None

    @model_validator(mode="after")
    def _fits_its_transport(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("an MCP server needs either `command` or `url`")
        kind, others = ("url", ("env", "cwd")) if self.url else ("command", ("headers", "auth"))
        for other in others:
            if getattr(self, other):
                raise ValueError(f"`{other}` does not apply to an MCP server that is given by `{kind}`")
        return self

    @property
    def label(self) -> str:
        if self.name or self.url:
            return super().label
        words = [Path(word).name for word in self.command or ()]
        program = next((word for word in words if not _LAUNCHERS.fullmatch(word)), words[0])
        return re.sub(r"(\.(py|js)|@.*)$", "", program)

    def secrets(self) -> list[str]:
        named = [value for name, value in self.env.items() if sounds_secret(name) and not os.path.exists(value)]
        return [*super().secrets(), *named, *command_secrets([*self.env.values(), *(self.command or ())])]


class MCP(MCPSettings):
    """An MCP server: `MCP("https://shop.example/mcp", allow=[...])` or `MCP(["uvx", "mcp-server-git"], allow="*")`.

    `auth` is a bearer token, a function that gives the current one, or any `httpx2.Auth`.
    """

    if TYPE_CHECKING:

        def __init__(
            self,
            target: str | Sequence[str | os.PathLike[str]],
            /,
            *,
            allow: Sequence[str] | Literal["*"] = (),
            ask: Sequence[str] | Literal["*"] = (),
            idempotent: Sequence[str] | Literal["*"] = (),
            name: str | None = None,
            env: dict[str, str] | None = None,
            cwd: str | os.PathLike[str] | None = None,
            headers: dict[str, str] | None = None,
            auth: Any = None,
            timeout: float = DEFAULT_TIMEOUT,
            start_timeout: float = 60,
        ) -> None: ...

    else:

        def __init__(self, target=None, /, **options):
            is_url = isinstance(target, str) and re.match(r"\s*[a-zA-Z]+://", target)
            super().__init__(**{"url" if is_url else "command": target} | options)
