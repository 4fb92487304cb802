"""Where a provider's requests go, and the headers that sign them."""

from typing import Any, NamedTuple

import httpx2

from .dialects.base import Dialect

_TRANSPORT_HEADERS = {"host", "connection", "content-length"}
# All that a server of the caller's choosing gets from an SDK, besides its key. The SDKs add organisation, project
# and custom headers from the environment, and those were set for the vendor.
_NEUTRAL_HEADERS = {"accept", "user-agent", "anthropic-version"}


class Address(NamedTuple):
    url: httpx2.URL
    headers: dict[str, str]


def plain_address(dialect: Dialect, base_url: str, key: str | None) -> Address:
    base, route = httpx2.URL(base_url), httpx2.URL(dialect.route)
    path, version = base.path.rstrip("/"), dialect.provider.version_path
    if not path.endswith(version[version.rfind("/") :]):  # People also write the base URL with its version.
        path += version
    query = b"&".join(filter(None, [base.query, route.query])) or None
    url = base.copy_with(path=path + dialect.route.partition("?")[0], query=query)
    return Address(url, {"user-agent": "checkrein"} | _auth(dialect, key))


async def vendor_address(sdk: Any, dialect: Dialect, base_url: str | None, key: str | None) -> Address:
    """From a request that the vendor's SDK makes, and that goes nowhere. With an API key, all are addressed alike."""
    async with (sdk.AsyncAnthropic if dialect.provider.sdk == "anthropic" else sdk.AsyncOpenAI)(
        api_key=key or "none",  # Without one, the SDK would look for other credentials.
        base_url=base_url,
        http_client=httpx2.AsyncClient(transport=httpx2.MockTransport(lambda _: httpx2.Response(200))),
    ) as client:
        request = (await client.post(dialect.route, cast_to=httpx2.Response, content=b"{}", stream=True)).request
    names = request.headers.keys() & _NEUTRAL_HEADERS if base_url else request.headers.keys() - _TRANSPORT_HEADERS
    headers = {name: request.headers[name] for name in sorted(names)}
    return Address(request.url, headers | _auth(dialect, key) if base_url else headers)


def _auth(dialect: Dialect, key: str | None) -> dict[str, str]:
    name, template = dialect.key_header
    return {name: template.format(key)} if key else {}
