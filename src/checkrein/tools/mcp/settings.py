"""An MCP server, as the caller describes it."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, field_validator, model_validator
from pydantic.json_schema import SkipJsonSchema

from ...redaction import command_secrets, public_url, sounds_secret
from ...validation import HttpUrl, Names, Options, Seconds
from ..base import DEFAULT_TIMEOUT

_ORDINARY_HEADERS = {"accept", "accept-language", "content-type", "user-agent"}
_LAUNCHERS = re.compile(r"(uvx?|npx|pipx|bunx|node|python[\d.]*|docker|run|tool)(\.exe|\.cmd)?|-.*")


def _words(command: Any) -> Any:
    if isinstance(command, str):
        return shlex.split(command)
    return (
        [os.fspath(word) if isinstance(word, os.PathLike) else word for word in command]
        if isinstance(command, list | tuple)
        else command
    )


class MCPSettings(Options):
    """An MCP server: either a `command` to start, or a `url` to reach."""

    command: Annotated[tuple[str, ...], Field(min_length=1), BeforeValidator(_words, str | list[str])] | None = None
    """The program and its arguments. No shell reads them."""
    url: HttpUrl | None = None
    """A streamable HTTP endpoint."""
    allow: Names = ()
    """The tools to offer, or "*" for all."""
    ask: Names = ()
    """Tools to offer that need a person's approval for every call, or "*" for all that `allow` does not name."""
    idempotent: Names = ()
    """Tools that may be repeated after a call whose outcome is unknown, or "*"."""
    env: dict[str, str] = Field(default_factory=dict)
    """Variables for the command. It inherits only a few basic ones, such as PATH and HOME."""
    cwd: Path | None = None
    headers: dict[str, str] = Field(default_factory=dict)
    auth: SkipJsonSchema[Any] = None
    timeout: Seconds = DEFAULT_TIMEOUT
    """The longest that one call may take, in seconds."""
    start_timeout: Seconds = 60
    """The longest that starting or connecting may take, in seconds."""
    name: SkipJsonSchema[str | None] = None

    @field_validator("headers")
    @classmethod
    def _headers_are_one_line(cls, headers: dict[str, str]) -> dict[str, str]:
        for name, value in headers.items():
            if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) or not re.fullmatch("[ -~]*", value.strip()):
                raise ValueError(f"{name!r} has a line break or another character that a header cannot hold")
        return {name: value.strip() for name, value in headers.items()}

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
        """The name in errors, and the prefix of tool names that clash."""
        if self.name or self.url:
            return self.name or urlsplit(self.url or "").hostname or ""
        words = [Path(word).name for word in self.command or ()]
        program = next((word for word in words if not _LAUNCHERS.fullmatch(word)), words[0])
        return re.sub(r"(\.(py|js)|@.*)$", "", program)

    def secrets(self) -> list[str]:
        headers = [value for name, value in self.headers.items() if name.lower() not in _ORDINARY_HEADERS]
        return [
            *headers,
            *(value.rpartition(" ")[2] for value in headers),  # The token of "Bearer TOKEN".
            *(value for name, value in self.env.items() if sounds_secret(name)),
            *command_secrets([self.url or "", *self.env.values(), *(self.command or ())]),
            *([self.auth] if isinstance(self.auth, str) else []),
        ]

    def __repr__(self) -> str:
        return f"MCP({public_url(self.url) if self.url else self.label!r}, allow={list(self.allow)})"

    __str__ = __repr__

    def __repr_args__(self) -> Any:
        """For pretty-printers, which would otherwise show the headers."""
        return [("name", self.label), ("allow", self.allow)]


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
