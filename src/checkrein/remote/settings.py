"""The settings that every kind of server takes."""

import re
from typing import Any
from urllib.parse import urlsplit

from pydantic import Field, field_validator
from pydantic.json_schema import SkipJsonSchema

from ..redaction import header_secrets, url_secrets
from ..validation import HEADER_NAME, HttpUrl, Options, Seconds


class ServerSettings(Options):
    url: HttpUrl | None = None
    headers: dict[str, str] = Field(default_factory=dict)
    auth: SkipJsonSchema[Any] = None
    timeout: Seconds = 300
    """The longest that one call may take, in seconds."""
    start_timeout: Seconds = 60
    """The longest that starting or connecting may take, in seconds."""
    name: SkipJsonSchema[str | None] = None

    @field_validator("headers")
    @classmethod
    def _headers_are_one_line(cls, headers: dict[str, str]) -> dict[str, str]:
        for name, value in headers.items():
            if not HEADER_NAME.fullmatch(name) or not re.fullmatch("[ -~]*", value.strip()):
                raise ValueError(f"{name!r} has a line break or another character that a header cannot hold")
        return {name: value.strip() for name, value in headers.items()}

    @field_validator("auth")
    @classmethod
    def _can_sign(cls, auth: Any) -> Any:
        if not (isinstance(auth, str) or callable(auth) or hasattr(auth, "async_auth_flow")):
            raise ValueError("must be a token, a function that gives one, or an httpx2.Auth")
        return auth

    @property
    def label(self) -> str:
        """The name in errors and in the lock file, and the prefix of tool names that clash."""
        return self.name or urlsplit(self.url or "").hostname or ""

    def secrets(self) -> list[str]:
        token = [self.auth] if isinstance(self.auth, str) else []
        return [*header_secrets(self.headers), *url_secrets(self.url or ""), *token]

    def __repr_args__(self) -> Any:
        """Only the name: the rest may hold credentials."""
        return [(None, self.label)]
