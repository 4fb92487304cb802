"""The settings that every kind of server takes."""

import os
import re
import ssl
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, PlainValidator, SecretStr, ValidationInfo, WrapValidator, field_validator
from pydantic.json_schema import SkipJsonSchema

from .._base.annotations import parameters_of
from .._base.credentials import header_secrets, path_secrets, url_secrets
from .._base.options import HEADER_NAME, HttpUrl, Names, Options, Seconds
from ..preflight.route import Route


class _Marked(str):
    """A value that was given as a `SecretStr`."""


def _keep_mark(given: Any, validate: Callable[[Any], str]) -> str:
    if isinstance(given, SecretStr):
        return _Marked(given.get_secret_value())
    return given if isinstance(given, _Marked) else validate(given)


MaybeSecret = Annotated[str, WrapValidator(_keep_mark)]
"""Text that is a secret, whatever its name, if it is given as a `SecretStr`."""


def unmarked(values: dict[str, str]) -> dict[str, str]:
    """The values as plain text, which is all that JSON encoders take."""
    return {name: str(value) for name, value in values.items()}


def marked_secrets(values: Iterable[str]) -> list[str]:
    """The values that were given as a `SecretStr`, and the token in any that reads "Scheme TOKEN"."""
    marked = [str(value) for value in values if isinstance(value, _Marked)]
    return [*marked, *(value.partition(" ")[2] for value in marked if value.count(" ") == 1)]


def takes_run(auth: object) -> bool:
    """Whether `auth` is a function that needs an argument. It is then given the `RunContext`."""
    if not callable(auth) or hasattr(auth, "async_auth_flow"):
        return False
    try:
        return any(it.default is it.empty and it.kind < it.VAR_POSITIONAL for it in parameters_of(auth))
    except ValueError:  # Some functions that are written in C have no signature.
        return False


def _proxy_url(given: Any) -> Any:
    """It takes what HTTPS_PROXY may hold: an address with no scheme, or nothing."""
    given = given.get_secret_value() if isinstance(given, SecretStr) else given
    return f"http://{given}" if isinstance(given, str) and given and "://" not in given else given or None


def _authorities(given: Any, info: ValidationInfo) -> Path | ssl.SSLContext | None:
    if not given or isinstance(given, ssl.SSLContext):
        return given or None
    if not isinstance(given, str | os.PathLike):
        raise ValueError("must be the path of a PEM file, or an ssl.SSLContext")
    path: Path = ((info.context or {}).get("folder", Path()) / Path(given).expanduser()).absolute()
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
    except OSError:
        raise ValueError(f"must be a PEM file of certificates, and none can be read from {path}") from None
    return path


class ServerSettings(Options):
    url: HttpUrl | None = None
    """Where the server is."""
    headers: dict[str, MaybeSecret] = Field(default_factory=dict)
    """Headers to send with each request."""
    auth: SkipJsonSchema[Any] = None
    """What signs each request, such as a bearer token or a function that gives one."""
    proxy: Annotated[HttpUrl | None, BeforeValidator(_proxy_url)] = None
    """An HTTP proxy for the gate, logins and calls. HTTPS_PROXY is used only if you give its value here."""
    ca: Annotated[Any, PlainValidator(_authorities, json_schema_input_type=str | None)] = None
    """A PEM file of certificate authorities to trust besides the system's."""
    when: SkipJsonSchema[Callable[..., Any] | None] = None
    """Says from the `RunContext` whether a run gets this server. One that does not never contacts it."""
    labels: Names = ()
    """Labels that the conversation gets with any result from this server, for rules to test."""
    optional: bool = False
    """If the server is down or denied when a run starts, go on without it."""
    timeout: Seconds | None = 300
    """The longest that one call may take, in seconds. None is no limit."""
    start_timeout: Seconds | None = 60
    """The longest that starting or connecting may take, in seconds. None is no limit."""
    name: SkipJsonSchema[str | None] = None
    """What events, errors and the lock file call the server."""

    @field_validator("headers")
    @classmethod
    def _headers_are_one_line(cls, headers: dict[str, str]) -> dict[str, str]:
        for name, value in headers.items():
            if not HEADER_NAME.fullmatch(name) or not re.fullmatch("[ -~]*", value.strip()):
                raise ValueError(f"{name!r} has a line break or another character that a header cannot hold")
        return {name: type(value)(value.strip()) for name, value in headers.items()}

    @field_validator("auth")
    @classmethod
    def _can_sign(cls, auth: Any) -> Any:
        if isinstance(auth, SecretStr):
            return auth.get_secret_value()
        if not (isinstance(auth, str) or callable(auth) or hasattr(auth, "async_auth_flow")):
            raise ValueError("must be a token, a function that gives one, or an httpx2.Auth")
        return auth

    @property
    def route(self) -> Route:
        """The way to the server, from `proxy` and `ca`."""
        return Route(self.proxy, self.ca)

    @property
    def label(self) -> str:
        """The name in errors and in the lock file, and the prefix of tool names that clash."""
        return self.name or urlsplit(self.url or "").hostname or ""

    def secrets(self) -> list[str]:
        """The values in these settings that must be redacted."""
        token = [self.auth] if isinstance(self.auth, str) else []
        return [
            *header_secrets(unmarked(self.headers)),
            *marked_secrets(self.headers.values()),
            *url_secrets(self.url or ""),
            *path_secrets(self.url or ""),
            *url_secrets(self.proxy or ""),
            *token,
        ]

    def __repr_args__(self) -> Any:
        """Only the name: the rest may hold credentials."""
        return [(None, self.label)]
