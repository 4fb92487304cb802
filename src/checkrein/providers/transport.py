"""HTTP for model requests: httpx2's interface, which the SDKs need, on aiohttp, which costs far less per chunk."""

import codecs
import io
import urllib.request
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

import aiohttp
import httpx2

from ..preflight.http import socket_share, tls_context
from ..settings import Network

_ONE_WRITE = 2**20  # aiohttp warns of a larger body unless it may send it in pieces.


class AiohttpTransport(httpx2.AsyncBaseTransport):
    """Follows no redirect and keeps no cookie."""

    def __init__(self, network: Network) -> None:
        self._proxies: dict[tuple[str, str], str | None] = {}
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=socket_share() or 0),
            timeout=aiohttp.ClientTimeout(sock_connect=network.connect_timeout, sock_read=network.idle_timeout),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=["accept-encoding"],
        )

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url = request.url
        with _as_httpx_errors():
            response = await self._session.post(
                str(url),
                data=request.content if len(request.content) <= _ONE_WRITE else io.BytesIO(request.content),
                headers=request.headers.multi_items(),
                allow_redirects=False,
                proxy=self._proxy(url.scheme, url.host),
                ssl=tls_context() if url.scheme == "https" else True,
            )
        return _Response(response.status, headers=response.raw_headers, stream=_Body(response), request=request)

    def _proxy(self, scheme: str, host: str) -> str | None:
        """The proxy that the environment names. aiohttp would look it up, in a thread, for every request."""
        if (scheme, host) not in self._proxies:
            proxies = urllib.request.getproxies()
            proxy = proxies.get(scheme) or proxies.get("all")
            self._proxies[scheme, host] = None if not proxy or urllib.request.proxy_bypass(host) else proxy
        return self._proxies[scheme, host]

    async def aclose(self) -> None:
        await self._session.close()


class _Response(httpx2.Response):
    def aiter_text(self, chunk_size: int | None = None) -> AsyncIterator[str]:
        """httpx2 passes each chunk through four generators; for a token at a time, that is a third of all the work."""
        if chunk_size is None and isinstance(self.stream, _Body) and "content-encoding" not in self.headers:
            return self.stream.text(self.encoding or "utf-8")
        return super().aiter_text(chunk_size)


class _Body(httpx2.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with _as_httpx_errors():
            while chunk := await self._response.content.readany():
                yield chunk

    async def text(self, encoding: str) -> AsyncIterator[str]:
        decode, read = codecs.getincrementaldecoder(encoding)("replace").decode, self._response.content.readany
        with _as_httpx_errors():
            while chunk := await read():
                yield decode(chunk)

    async def aclose(self) -> None:
        self._response.release()


@contextmanager
def _as_httpx_errors() -> Iterator[None]:
    try:
        yield
    except aiohttp.SocketTimeoutError as error:
        raise httpx2.ReadTimeout("the server went silent for longer than network.idle_timeout") from error
    except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
        raise httpx2.ConnectError(str(error)) from error
    except (aiohttp.ClientError, TimeoutError) as error:
        raise httpx2.NetworkError(str(error) or type(error).__name__) from error
