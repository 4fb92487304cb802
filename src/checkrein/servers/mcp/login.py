"""Signs an MCP server's requests with the user's login. It loads no SDK for a server that needs none."""

import importlib
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import httpx2

from ..._base.concurrency import load_off_loop
from ..._base.files import write_atomically
from ..._base.secrets import Secrets
from ..._base.text import digest
from ...preflight.http import Refused
from .oauth_settings import OAuth

if TYPE_CHECKING:
    from .oauth import Account
    from .settings import MCPSettings


class Login(httpx2.Auth):
    """It refreshes tokens, but never asks a person: a request that needs one is refused, with the command to run."""

    def __init__(self, server: MCPSettings, secrets: Secrets) -> None:
        from platformdirs import user_state_path

        self._server = server
        self._secrets = secrets
        self._account: Account | None = None
        # A login with other settings is another login: it must neither lend its token nor be overwritten.
        asked = server.oauth if isinstance(server.oauth, OAuth) else OAuth()
        name = digest(f"{server.url} {asked.issuer} {asked.client_id} {sorted(asked.scopes)} {asked.resource}", 32)
        self._folder: Path = user_state_path("checkrein") / "logins" / name
        self._challenge = self._folder.with_suffix(".challenge")

    async def account(self) -> Account:
        if self._account is None:
            oauth = await load_off_loop(lambda: importlib.import_module(".oauth", __package__))
            self._account = oauth.Account(self._server, self._secrets, self._folder)
        return self._account

    def take_challenge(self) -> str:
        """What the server last asked for. It is used once, so that a hopeless demand blocks no later login."""
        with suppress(OSError):
            challenge = self._challenge.read_text(encoding="utf-8")
            self._challenge.unlink()
            return challenge
        return ""

    async def async_auth_flow(self, request: httpx2.Request) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        response: httpx2.Response | None = None
        if not (self._server.oauth or self._folder.exists()):
            response = yield request
            if response.status_code == 401:
                raise self._refusal(response)
            return
        account = await self.account()
        from mcp.client.oauth import AuthorizationRequiredError, OAuthError

        try:
            async with aclosing(account.user.async_auth_flow(request)) as flow:
                request = await anext(flow)
                while True:
                    if not await account.note_token(request) and self._server.oauth:
                        raise self._refusal(None)
                    response = yield request
                    request = await flow.asend(response)
        except StopAsyncIteration:
            return
        except AuthorizationRequiredError:
            raise self._refusal(response) from None
        except OAuthError as error:  # Its message may quote the server.
            words = f"no OAuth token could be had ({error.reason}). To see why, {self._server.how_to_log_in}"
            lacks_scope = error.reason == "scope_excluded"
            raise Refused("it needs a scope that `oauth.scopes` lacks" if lacks_scope else words, response) from None

    def _refusal(self, response: httpx2.Response | None) -> Refused:
        how = self._server.how_to_log_in
        if response is None:
            return Refused(f"it needs a login: {how}")
        challenge = response.headers.get("www-authenticate", "")
        if "scope=" in challenge or "resource_metadata" in challenge:
            with suppress(OSError):  # For the next login: some servers name these only when a call is refused.
                write_atomically(self._challenge, challenge.encode(), private=True)
        if response.status_code == 403:
            words = f"it needs a login with more scopes: {how}"
        elif "resource_metadata" in challenge or "authorization" in response.request.headers:
            words = f"it needs a login: {how}"
        else:
            words = f"credentials are missing or refused. Set `headers` or `auth` or, if it uses OAuth, {how}"
        return Refused(f"HTTP {response.status_code}: {words}", response)
