"""How to log in to an MCP server, as the caller describes it."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator
from pydantic.json_schema import SkipJsonSchema

from ..._base.options import AnyCase, HttpUrl, Options

_DOCUMENT_URL = re.compile(r"https://[\w.:-]+(/[\w~-][\w.~-]*|/\.well-known)+", re.ASCII)
_WINDOWS_PATH = re.compile(r"\b[A-Za-z]:\\(?!\")|[\w.%]\\[\w.]")  # A shell would have no reason to escape these.


class IdentityProvider(Options):
    """A company's single sign-on, which exchanges its ID token for a grant that the server's issuer takes."""

    token_url: HttpUrl
    """Its token endpoint."""
    client_id: str
    """The client that the ID token was issued to."""
    client_secret: str | None = Field(default=None, repr=False)
    """The secret of `client_id`."""

    @field_validator("token_url")
    @classmethod
    def _is_private(cls, url: str) -> str:
        if not re.match(r"https://|http://(127\.0\.0\.1|\[::1]|localhost)(:\d+)?/", url):
            raise ValueError("must be HTTPS, or on loopback")
        return url


class OAuth(Options):
    """How to log in to an MCP server. Most servers need none of this: the client registers itself."""

    scopes: Annotated[
        tuple[Annotated[str, Field(pattern=r"^[!#-\[\]-~]+$")], ...],
        BeforeValidator(lambda given: given.split() if isinstance(given, str) else given, str | list[str]),
    ] = ()
    """What to ask for, in place of what the server suggests."""
    issuer: HttpUrl | None = None
    """The authorization server, in place of the one that the MCP server names."""
    client_id: str | None = None
    """A client that is registered with `issuer`."""
    client_secret: str | None = Field(default=None, repr=False)
    """The secret of `client_id`."""
    private_key: str | None = Field(default=None, repr=False)
    """A PEM key that signs for the client, in place of a secret."""
    algorithm: Literal["RS256", "PS256", "ES256", "ES384", "EdDSA"] = "RS256"
    """How `private_key` signs."""
    grant: Annotated[Literal["authorization_code", "client_credentials", "jwt_bearer"], AnyCase] = "authorization_code"
    """client_credentials and jwt_bearer need no person and no login."""
    assertion: Path | SkipJsonSchema[Callable[[], Any]] | None = Field(default=None, repr=False)
    """For jwt_bearer: the file that holds the agent's current JWT, or a function that gives it."""
    identity_provider: IdentityProvider | None = None
    """For jwt_bearer: where `assertion`, an ID token, is first exchanged."""
    client_metadata_url: HttpUrl | None = None
    """Your client ID metadata document, used where the authorization server takes one."""
    redirect_uri: str | None = None
    """The loopback URL that the client is registered with, such as http://localhost:8765/callback."""
    resource: HttpUrl | None = None
    """What the token is for, if that is not the server's URL."""

    @field_validator("assertion")
    @classmethod
    def _is_beside_the_agent_file(cls, given: Any, info: ValidationInfo) -> Any:
        if not isinstance(given, Path):
            return given
        if re.fullmatch(r"eyJ[\w-]+\.[\w-]+\.[\w-]*", str(given)):  # An error about the file would print it.
            raise ValueError("must be a file or a function, and not the JWT itself, which expires")
        return ((info.context or {}).get("folder", Path()) / given.expanduser()).absolute()

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        given = {name for name in self.model_fields_set if getattr(self, name)}
        # Without `issuer`, the MCP server would choose who is sent the client's secret.
        needs = {"client_id": "issuer", "redirect_uri": "issuer", "algorithm": "private_key"}
        needs |= {"assertion": "issuer", "identity_provider": "assertion"}
        for setting, needed in (needs | dict.fromkeys(["client_secret", "private_key"], "client_id")).items():
            if setting in given and needed not in given:
                raise ValueError(f"`{setting}` needs `{needed}`")
        for pair in ({"client_secret", "private_key"}, {"client_id", "client_metadata_url"}):
            if pair <= given:
                raise ValueError("give `{}` or `{}`, not both".format(*sorted(pair)))
        if self.grant == "client_credentials" and (self.redirect_uri or not (self.client_secret or self.private_key)):
            raise ValueError("client_credentials needs `client_secret` or `private_key`, and takes no `redirect_uri`")
        if (self.grant == "jwt_bearer") != bool(self.assertion) or (self.assertion and self.redirect_uri):
            raise ValueError("the grant jwt_bearer and `assertion` go together, and take no `redirect_uri`")
        if self.client_metadata_url and not _DOCUMENT_URL.fullmatch(self.client_metadata_url):
            raise ValueError("`client_metadata_url` must be HTTPS, with a path")
        if self.redirect_uri and not re.fullmatch(
            r"http://(127\.0\.0\.1|\[::1]|localhost):\d+[^{]*", self.redirect_uri
        ):
            raise ValueError("`redirect_uri` must be on loopback and have a port, like http://localhost:8765/callback")
        return self
