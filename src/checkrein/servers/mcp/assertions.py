"""The JWT that stands for the agent in the jwt_bearer grant: a workload's own, or one from single sign-on."""

import asyncio
import contextvars
from pathlib import Path

from mcp.client.oauth import GrantContext

from ..._base.concurrency import call_user_code
from ..._base.secrets import Secrets
from ...preflight.http import NETWORK_ERRORS, Refused, bounded_client, describe, transport_for
from ...preflight.route import Route
from ...preflight.strict_json import parse_object
from .oauth_settings import IdentityProvider, OAuth

_LARGEST_REPLY = 2**18
_EXCHANGE_SECONDS = 30
_URN = "urn:ietf:params:oauth"


class Assertions:
    def __init__(self, settings: OAuth, route: Route, secrets: Secrets) -> None:
        self._settings, self._route, self._secrets = settings, route, secrets

    async def get(self, asked: GrantContext) -> str:
        """The assertion for one token request."""
        source = self._settings.assertion
        assert source
        try:
            # Every run uses the token that this earns, so the function must not see whichever run came first.
            reading = call_user_code(source.read_text if isinstance(source, Path) else source)
            token = str(await asyncio.create_task(reading, context=contextvars.Context())).strip()
        except Exception as error:
            raise Refused(f"reading `oauth.assertion` raised {type(error).__name__}") from None
        self._secrets.learn(token, source=self)
        if provider := self._settings.identity_provider:
            self._secrets.learn(token := await self._exchanged(token, provider, asked), source=self)
        return token

    async def _exchanged(self, id_token: str, provider: IdentityProvider, asked: GrantContext) -> str:
        """The token exchange of RFC 8693."""
        form = {
            "grant_type": f"{_URN}:grant-type:token-exchange",
            "requested_token_type": f"{_URN}:token-type:id-jag",
            "subject_token_type": f"{_URN}:token-type:id_token",
            "subject_token": id_token,
            "audience": asked.issuer,
            "resource": asked.resource,
            "scope": " ".join(asked.scopes),
            "client_id": provider.client_id,
            "client_secret": provider.client_secret,
        }
        try:
            async with (
                asyncio.timeout(_EXCHANGE_SECONDS),
                bounded_client(transport_for(self._route), _LARGEST_REPLY) as client,
            ):
                response = await client.post(provider.token_url, data={key: it for key, it in form.items() if it})
        except NETWORK_ERRORS as error:
            raise Refused(f"the identity provider cannot be reached: {describe(error, self._route)}") from None
        grant = (parse_object(response.content) or {}).get("access_token")
        if not (response.is_success and isinstance(grant, str)):
            raise Refused(f"the identity provider gave no grant (HTTP {response.status_code})")
        return grant
