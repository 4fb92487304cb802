"""The user's account with one MCP server, on the SDK's OAuth client."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import httpx2
from mcp.client import oauth
from mcp.client.auth.extensions.client_credentials import SignedJWTParameters

from ..._base.concurrency import call_user_code
from ..._base.errors import ServerError
from ..._base.secrets import Secrets
from ...preflight.http import Refused, describe
from ...preflight.urls import without_secrets
from .assertions import Assertions
from .egress import EgressPolicy
from .oauth_settings import OAuth

if TYPE_CHECKING:
    from .settings import MCPSettings

_ADVICE = {
    "insecure_server_url": ", which is not HTTPS",
    "resource_mismatch": ". If you know the right one, set `resource` in the server's `oauth` settings",
}


class Account:
    def __init__(self, server: MCPSettings, secrets: Secrets, folder: Path) -> None:
        url, given = str(server.url), server.oauth or OAuth()
        self._url = url
        self._secrets = secrets
        self._signed_with = ""
        self._needs_person = given.grant == "authorization_code"
        egress = EgressPolicy([url, *filter(None, [given.issuer])], server.route)
        self.user = oauth.OAuthApp(
            "Checkrein",
            # The file is private, and its locks let only one process spend a refresh token.
            store=oauth.FileOAuthStore(folder, encryption_key=None)
            if self._needs_person
            else oauth.InMemoryOAuthStore(),
            client_metadata_url=given.client_metadata_url,
            server_settings={url: _for_the_sdk(given, Assertions(given, server.route, secrets))},
            http_client_factory=lambda: httpx2.AsyncClient(transport=egress.transport(), trust_env=False),
        ).auth(url, user_id="local")

    async def note_token(self, request: httpx2.Request) -> bool:
        """Whether the request has a token. It, and those that came with it, are secrets from now on."""
        header = request.headers.get("authorization", "")
        if header and header != self._signed_with:
            self._secrets.learn(header.removeprefix("Bearer "), source=self)
            if tokens := await self.user.get_tokens():
                client_secret = tokens.client.client_secret if tokens.client else None
                self._secrets.add(client_secret)
                self._secrets.learn(tokens.refresh_token, str(tokens.extra.get("id_token", "")), source=self)
            self._signed_with = header
        return bool(header)

    async def log_in(self, challenge: str, open_url: Callable[[str], Any] | None) -> tuple[str, ...]:
        with self._failing_to("log in to"):
            if self._needs_person:
                asked = httpx2.Response(401, headers={b"www-authenticate": challenge.encode()})
                await oauth.authorize_in_browser(
                    self.user,
                    oauth.Challenge.from_response(asked, self._url) if challenge else None,
                    open_url=partial(call_user_code, open_url) if open_url else None,
                )
            else:
                await self.user.refresh()
            return (await self.user.status()).scopes

    async def log_out(self) -> bool:
        with self._failing_to("log out of"):
            return await self.user.delete_tokens()

    @contextmanager
    def _failing_to(self, verb: str) -> Iterator[None]:
        try:
            yield
        except oauth.OAuthError as error:
            words = f"Cannot {verb} {without_secrets(self._url)}. {_explained(error)}."
            raise ServerError(self._secrets.redact(words)) from None


def _for_the_sdk(given: OAuth, assertions: Assertions) -> oauth.ServerSettings:
    client = None
    if given.client_id and given.issuer:
        signer = given.private_key and SignedJWTParameters(
            issuer=given.client_id,
            subject=given.client_id,
            signing_key=given.private_key,
            signing_algorithm=given.algorithm,
        )
        client = oauth.RegisteredClient(
            issuer=given.issuer,
            client_id=given.client_id,
            client_secret=given.client_secret,
            assertion_provider=signer.create_assertion_provider() if signer else None,
        )
    grant = {"client_credentials": oauth.client_credentials, "jwt_bearer": oauth.jwt_bearer(assertions.get)}.get(
        given.grant
    )
    return oauth.ServerSettings(
        client=client,
        issuer=given.issuer,
        resource=given.resource,
        grant=grant,
        scopes=given.scopes if given.scopes or grant else None,
        redirect_uri=given.redirect_uri or ("http://127.0.0.1:0/callback" if client else None),
        # Otherwise the redirect's path is what tells one authorization server's code from another's.
        allow_fixed_redirect_uri=bool(given.issuer),
    )


def _explained(error: oauth.OAuthError) -> str:
    if isinstance(error, oauth.PreRegistrationRequiredError):
        return (
            f"Its authorization server, {error.issuer}, lets no client register itself. Register one there, and give "
            "its `issuer` and `client_id` in the server's `oauth` settings"
        )
    words = str(error).partition(". ")[0] + _ADVICE.get(error.reason, "")  # The rest names the SDK's own settings.
    if isinstance(cause := error.__cause__, httpx2.RequestError):
        return f"{words}: {cause if isinstance(cause, Refused) else describe(cause)}"
    detail = error.description or cause
    return f"{words} ({str(detail)[:200]})" if detail else words
