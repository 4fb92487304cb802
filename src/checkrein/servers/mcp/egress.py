"""Where a server may send us: to public hosts, and to networks of the kind that the caller has already named."""

import asyncio
import socket
from collections.abc import Iterable, Sequence
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address

import httpx2

from ...preflight.http import Refused, transport_for
from ...preflight.pinning import PinnedTransport
from ...preflight.route import DIRECT, Route

_NAT64 = IPv6Network("64:ff9b::/96")


def network_of(address: str) -> str:
    ip = ip_address(address)
    if isinstance(ip, IPv6Address):
        ip = IPv4Address(ip.packed[-4:]) if ip in _NAT64 else ip.ipv4_mapped or ip.sixtofour or ip
    if ip.is_loopback or ip.is_unspecified:
        return "loopback"
    return "link-local" if ip.is_link_local else "public" if ip.is_global else "private"


def open_networks(named: Iterable[Iterable[str]]) -> set[str]:
    """Takes each named host's addresses. One with a public address opens nothing, as its owner can add any other."""
    hosts = [set(map(network_of, addresses)) for addresses in named]
    return {"public"}.union(*(networks for networks in hosts if "public" not in networks))


async def resolve(host: str) -> list[str]:
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except OSError as error:
        raise httpx2.ConnectError("The host name does not resolve.") from error
    return [str(entry[4][0]) for entry in found]


class EgressPolicy:
    def __init__(self, named_urls: Sequence[str], route: Route = DIRECT) -> None:
        self._route = route
        # Every address ever seen, so that a public name cannot turn private half way through a login.
        self._named: dict[str, set[str]] = {httpx2.URL(url).raw_host.decode(): set() for url in named_urls}

    def transport(self) -> httpx2.AsyncBaseTransport:
        return _Vetting(self, self._route)

    async def check_for_proxy(self, host: str) -> None:
        """A name that only the proxy can resolve is left to the proxy's own rules."""
        if host not in self._named:
            with suppress(httpx2.ConnectError):
                await self.addresses(host)

    async def addresses(self, host: str) -> list[str]:
        found = await resolve(host)
        if host in self._named:
            self._named[host].update(found)
        elif networks := set(map(network_of, found)) - {"public"}:
            for name, seen in self._named.items():
                with suppress(httpx2.ConnectError):  # A name that does not resolve opens no network.
                    seen.update(await resolve(name))
            if closed := networks - open_networks(self._named.values()):
                raise Refused(f"it is a {min(closed)} address that the server chose. If you trust it, set `issuer`")
        return found


class _Vetting(httpx2.AsyncBaseTransport):
    """Connects to the very addresses that were vetted, and does not ask DNS again. A proxy does its own."""

    def __init__(self, egress: EgressPolicy, route: Route) -> None:
        self._egress = egress
        self._route = route
        self._transport = transport_for(route)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        host = request.url.raw_host.decode()
        if self._route.proxy:
            await self._egress.check_for_proxy(host)
            return await self._transport.handle_async_request(request)
        addresses = await self._egress.addresses(host)
        while True:
            pinned = PinnedTransport(str(request.url), addresses.pop(0), transport=self._transport)
            try:
                return await pinned.handle_async_request(request)
            except httpx2.ConnectError, httpx2.ConnectTimeout:
                if not addresses:
                    raise

    async def aclose(self) -> None:
        await self._transport.aclose()
