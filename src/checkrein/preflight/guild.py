"""The client of Agent Guild's free `GET /preflight`."""

import asyncio
from datetime import UTC, datetime
from urllib.parse import quote, urlsplit

from .bounds import request_bounds
from .checks import Check, named
from .http import NETWORK_ERRORS, bounded_client, describe, media_type, transport_for
from .observation import Observation, ObservationStatus
from .outages import HttpFailure, delay_after
from .report import Unusable, read_report
from .route import DIRECT, Route
from .screening import is_loopback, screen_endpoint
from .target import Target
from .urls import origin_of, without_secrets

GUILD_ORIGIN = "https://agent-guild-5d5r.onrender.com"


class PreflightClient:
    """Asks the Guild to observe a public endpoint. That discloses the endpoint's URL to it, and nothing else.

    `fixture_origin` replaces the Guild in tests, and must be plain HTTP on a literal loopback address.
    """

    def __init__(
        self, *, timeout_seconds: float = 5, max_bytes: int = 65_536, fixture_origin: str | None = None
    ) -> None:
        self.timeout_seconds, self.max_bytes = request_bounds(timeout_seconds, max_bytes)
        self._fixture = None if fixture_origin is None else _checked_fixture(fixture_origin)

    @property
    def origin(self) -> str:
        return self._fixture or GUILD_ORIGIN

    def request_url(self, endpoint: str) -> str:
        """All that would be sent about `endpoint`. Raises `EndpointRefused` if it may not be disclosed."""
        screen_endpoint(endpoint, allow_loopback=self._fixture is not None)
        return f"{self.origin}/preflight?url={quote(endpoint, safe='')}"

    async def observe(self, target: Target | str) -> Observation:
        """One request. Any failure after the screening becomes the observation's status."""
        endpoint, route = (target, DIRECT) if isinstance(target, str) else (target.url, target.route)
        url = self.request_url(endpoint)
        started, body = datetime.now(UTC), bytearray()
        checks: tuple[Check, ...] = ()
        status: ObservationStatus = "observed"
        problem, conclusive, retry_after = "", True, None
        try:
            await self._fetch(url, route, body)
            checks = read_report(bytes(body), endpoint)
            conclusive = "endpoint_reachable" not in named(checks, "failed")
        except Unusable as error:
            status, problem = error.status, str(error)
        except HttpFailure as error:
            status, problem = "unavailable", f"the Guild answered HTTP {error.status}"
            retry_after = error.retry_after
        except NETWORK_ERRORS as error:
            status, problem = "unavailable", f"asking the Guild failed: {describe(error, route)}"
            conclusive = not isinstance(error, TimeoutError)
            retry_after = delay_after(error)
        return Observation(
            endpoint=endpoint,
            source="guild",
            source_origin=self.origin,
            synthetic=self._fixture is not None,
            observed_at=started,
            retrieved_at=datetime.now(UTC),
            status=status,
            problem=problem,
            conclusive=conclusive and retry_after is None,
            retry_after=retry_after,
            checks=checks,
            raw_body=bytes(body),
            proxy=route.proxy and without_secrets(route.proxy),
        )

    async def _fetch(self, url: str, route: Route, body: bytearray) -> None:
        """Fills `body` as it goes, so that a broken reply leaves its prefix."""
        async with (
            bounded_client(transport_for(route), self.max_bytes) as client,
            asyncio.timeout(self.timeout_seconds),
            client.stream("GET", url) as response,
        ):
            async for chunk in response.aiter_bytes():
                body += chunk
        if not response.is_success:
            raise HttpFailure(response)
        if media_type(response) != "application/json":
            raise Unusable("invalid", "the report is not application/json")


def _checked_fixture(url: str) -> str:
    origin, url = origin_of(url), url.removesuffix("/")
    if (
        not origin
        or origin[0] != "http"
        or not is_loopback(origin[1])
        or without_secrets(url) != url
        or urlsplit(url).path
    ):
        raise ValueError("fixture_origin must be plain HTTP on a literal loopback address, like http://127.0.0.1:8000.")
    return url
