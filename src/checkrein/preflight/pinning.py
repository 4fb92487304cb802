"""Sending requests to the address that was probed, whatever DNS says later."""

import httpx2

from .http import transport_for


class PinnedTransport(httpx2.AsyncBaseTransport):
    """Connects to `address` for `url`'s host. The Host header and the TLS name check keep the name.

    Set `address` after each renewed observation. While it is None, and for other hosts (an auth flow's token
    endpoint, say), names are resolved as usual.
    """

    def __init__(
        self, url: str, address: str | None = None, *, transport: httpx2.AsyncBaseTransport | None = None
    ) -> None:
        self.address = address
        self._host = httpx2.URL(url).raw_host
        self._transport = transport or transport_for()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if self.address not in (None, request.url.host) and request.url.raw_host == self._host:
            # A copy, because cookies and auth flows go on reading the caller's request.
            request = httpx2.Request(
                request.method,
                request.url.copy_with(host=self.address),
                headers=request.headers,
                stream=request.stream,
                extensions={**request.extensions, "sni_hostname": self._host.decode()},
            )
        return await self._transport.handle_async_request(request)

    async def aclose(self) -> None:
        await self._transport.aclose()


class SelfPinningTransport(PinnedTransport):
    """Pins itself to the first address that answers, so that one probe sees one machine."""

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        response = await super().handle_async_request(request)
        if self.address is None and request.url.raw_host == self._host:
            self.address = response.extensions["network_stream"].get_extra_info("server_addr")[0]
        return response
