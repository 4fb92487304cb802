"""An MCP server, as the caller describes it."""

import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, SecretStr, ValidationInfo, model_validator

from ..._base.concurrency import run_blocking
from ..._base.credentials import command_secrets, env_secrets
from ..._base.errors import SetupError
from ..._base.options import Names, setting_name
from ..._base.secrets import Secrets
from ...preflight.urls import has_credentials, without_secrets
from ...tools.base import DEFAULT_TIMEOUT
from ..settings import MaybeSecret, ServerSettings, marked_secrets, takes_run, unmarked
from .oauth_settings import _WINDOWS_PATH, OAuth

if TYPE_CHECKING:
    from ssl import SSLContext

    from ...tools.context import RunContext
    from .login import Login

_LAUNCHERS = re.compile(r"(uvx?|npx|pipx|bunx|node|python[\d.]*|docker|run|tool)(\.exe|\.cmd)?|-.*")


def command_words(command: Any) -> Any:
    if isinstance(command, str):
        words = shlex.shlex(command, posix=True)
        words.whitespace_split, words.commenters = True, ""
        if os.name == "nt" or _WINDOWS_PATH.search(re.sub("'[^']*'", "", command)):
            words.escape = ""
        return list(words)
    return (
        [os.fspath(word) if isinstance(word, os.PathLike) else word for word in command]
        if isinstance(command, list | tuple)
        else command
    )


class MCPSettings(ServerSettings):
    """An MCP server: either a `command` to start, or a `url` to reach."""

    command: Annotated[tuple[str, ...], Field(min_length=1), BeforeValidator(command_words, str | list[str])] | None = (
        None
    )
    """The program and its arguments. No shell reads them."""
    allow: Names = ()
    """The tools to offer, or "*" for all."""
    ask: Names = ()
    """Tools to offer that need a person's approval for every call, or "*" for all that `allow` does not name."""
    idempotent: Names = ()
    """Tools that may be repeated after a call whose outcome is unknown, or "*"."""
    env: dict[str, MaybeSecret] = Field(default_factory=dict)
    """Variables for the command. It inherits only a few basic ones, such as PATH and HOME."""
    cwd: Path | None = None
    """The folder that the command starts in."""
    oauth: Annotated[OAuth | None, BeforeValidator(lambda given: given, OAuth | Literal[True] | None)] = None
    """How to log in. With this, even as `true`, the server is never used without a login."""
    shared: bool = False
    """Let all runs use one session, and so one process. Only for a server that keeps no state for its callers."""
    max_sessions: Annotated[int, Field(ge=1)] | None = None
    """The most sessions at once; further runs wait. By default 32 processes, or as many as the open files allow."""
    _file: Path | None = None

    @model_validator(mode="before")
    @classmethod
    def _oauth_may_be_true(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        return {key: {} if value is True and setting_name(key) == "oauth" else value for key, value in values.items()}

    @model_validator(mode="after")
    def _fits_its_transport(self, info: ValidationInfo) -> Self:
        self._file = (info.context or {}).get("file", self._file)
        if (self.command is None) == (self.url is None):
            raise ValueError("an MCP server needs either `command` or `url`")
        kind, others = ("url", ("env", "cwd")) if self.url else ("command", ("headers", "auth", "oauth", "proxy", "ca"))
        for other in others:
            if getattr(self, other):
                raise ValueError(f"`{other}` does not apply to an MCP server that is given by `{kind}`")
        if self.shared and self.max_sessions:
            raise ValueError("`max_sessions` does not apply to a server that is `shared`, which has one session")
        if self.shared and takes_run(self.auth):
            raise ValueError(
                "an `auth` function that takes the run cannot go with `shared`, whose one session belongs to no run. "
                "Remove `shared`"
            )
        if self.oauth and not self.takes_login:
            raise ValueError("`oauth` cannot go with `auth`, an Authorization header, or a user in the URL")
        return self

    @property
    def takes_login(self) -> bool:
        """Whether it has a URL, and no credentials that a login would replace."""
        signed = self.auth is not None or "authorization" in map(str.lower, self.headers)
        return bool(self.url and not signed and not has_credentials(self.url))

    @property
    def how_to_log_in(self) -> str:
        """The way to log in to this server, in words for an error."""
        if self._file:
            return f"run `checkrein login {shlex.join([str(self._file), self.label])}`"
        needs_settings = self.proxy or self.ca or (self.oauth and self.oauth.model_fields_set)
        if self.url and self.url == without_secrets(self.url) and not needs_settings:
            return f"run `checkrein login {shlex.quote(self.url)}`"
        return f"run `checkrein login FILE {shlex.quote(self.label)}`, or call the server's `login()`"

    async def login(self, *, open_url: Callable[[str], Any] | None = None) -> tuple[str, ...]:
        """Log in through the browser, or through `open_url`, and give the scopes. Runs then use that login."""
        login = self._login()
        return await (await login.account()).log_in(login.take_challenge(), open_url)

    async def logout(self) -> bool:
        """Delete the tokens, and say whether their issuer also revoked them."""
        login = self._login()
        login.take_challenge()
        return await (await login.account()).log_out()

    def login_sync(self, *, open_url: Callable[[str], Any] | None = None) -> tuple[str, ...]:
        """`login`, for blocking code."""
        return run_blocking(self.login(open_url=open_url))

    def logout_sync(self) -> bool:
        """`logout`, for blocking code."""
        return run_blocking(self.logout())

    def _login(self) -> Login:
        from .login import Login

        if not self.takes_login:
            raise SetupError(f"The MCP server {self.label!r} takes no login: it has no URL, or credentials of its own.")
        return Login(self, Secrets(self.secrets()))

    @property
    def label(self) -> str:
        """A short name for the server, from its URL or its command."""
        if self.name or self.url:
            return super().label
        words = [Path(word).name for word in self.command or ()]
        program = next((word for word in words if not _LAUNCHERS.fullmatch(word)), words[0])
        return re.sub(r"(\.(py|js)|@.*)$", "", program)

    def secrets(self) -> list[str]:
        oauth = self.oauth or OAuth()
        provider = oauth.identity_provider
        proofs = filter(None, [oauth.client_secret, oauth.private_key, provider.client_secret if provider else None])
        in_env = [*env_secrets(unmarked(self.env)), *marked_secrets(self.env.values())]
        return [*super().secrets(), *proofs, *in_env, *command_secrets(self.command or ())]


class MCP(MCPSettings):
    """An MCP server: `MCP("https://shop.example/mcp", allow=[...])` or `MCP(["uvx", "mcp-server-git"], allow="*")`.

    `auth` is a bearer token, any `httpx2.Auth`, or a function that gives the current token and may take the
    `RunContext`. Without it, the login that `checkrein login` or `login()` has saved for the URL is used. Each run or
    chat has a session of its own, unless the server is `shared`, or runs with an equal context and token are inside
    `with agent:`.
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
            env: Mapping[str, str | SecretStr] | None = None,
            cwd: str | os.PathLike[str] | None = None,
            headers: Mapping[str, str | SecretStr] | None = None,
            auth: Any = None,
            proxy: str | SecretStr | None = None,
            ca: str | os.PathLike[str] | SSLContext | None = None,
            when: Callable[[RunContext], bool] | None = None,
            labels: Sequence[str] = (),
            optional: bool = False,
            oauth: OAuth | dict[str, Any] | Literal[True] | None = None,
            shared: bool = False,
            max_sessions: int | None = None,
            timeout: float | None = DEFAULT_TIMEOUT,
            start_timeout: float | None = 60,
        ) -> None: ...

    else:

        def __init__(self, target=None, /, **options):
            is_url = isinstance(target, str) and re.match(r"\s*[a-zA-Z]+://", target)
            super().__init__(**{"url" if is_url else "command": target} | options)
