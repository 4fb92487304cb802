"""The ways to post a request and get the raw response: plain HTTP, a vendor's SDK, or the caller's own client."""

import importlib
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any, Literal

import httpx2
import msgspec

from ..errors import ProviderError, SetupError
from ..settings import Network
from ..threads import call_user_code, in_thread
from .dialects.base import Dialect, Json
from .failures import http_failure

Send = Callable[[Json], Awaitable[httpx2.Response]]
Sdk = Literal["anthropic", "openai"]

# All that a server of the caller's choosing gets from an SDK, besides its key. The SDKs add organisation, project
# and custom headers from the environment, and those were set for the vendor.
_NEUTRAL_HEADERS = {"host", "accept", "content-type", "content-length", "user-agent", "anthropic-version"}


def plain_sender(transport: httpx2.AsyncBaseTransport, dialect: Dialect, base_url: str, key: str | None) -> Send:
    base, route = httpx2.URL(base_url), httpx2.URL(dialect.route)
    path, version = base.path.rstrip("/"), dialect.provider.version_path
    if not path.endswith(version[version.rfind("/") :]):  # People also write the base URL with its version.
        path += version
    query = b"&".join(filter(None, [base.query, route.query])) or None
    url = base.copy_with(path=path + dialect.route.partition("?")[0], query=query)
    headers = httpx2.Headers({"content-type": "application/json", "user-agent": "checkrein"} | _auth(dialect, key))

    async def send(body: Json) -> httpx2.Response:
        request = httpx2.Request("POST", url, headers=headers, content=msgspec.json.encode(body))
        return await transport.handle_async_request(request)

    return send


def vendor_sender(
    sdk: Any, transport: httpx2.AsyncBaseTransport, dialect: Dialect, base_url: str | None, key: str | None
) -> Send:
    """Through the vendor's own SDK, which knows where its API is and how to sign in to it."""

    async def keep_neutral_headers(request: httpx2.Request) -> None:
        kept = {name: value for name, value in request.headers.items() if name in _NEUTRAL_HEADERS}
        request.headers = httpx2.Headers(kept | _auth(dialect, key))

    client = (sdk.AsyncAnthropic if dialect.provider.sdk == "anthropic" else sdk.AsyncOpenAI)(
        api_key=key or "none",  # Without one, the SDK would look for other credentials.
        base_url=base_url,
        max_retries=0,
        http_client=httpx2.AsyncClient(
            transport=transport, event_hooks={"request": [keep_neutral_headers] if base_url else []}
        ),
    )
    return lambda body: _post(client, sdk, dialect.route, content=msgspec.json.encode(body))


def client_sender(client: Any, dialect: Dialect, network: Network) -> Send:
    """Through a copy of the caller's client, which shares its connections and is never closed."""
    sdk = importlib.import_module(sdk_of(client))
    timeout = httpx2.Timeout(network.idle_timeout, connect=network.connect_timeout)
    client = client.with_options(max_retries=0, timeout=timeout)
    if sdk.__name__ == "anthropic":
        # With any middleware, the SDK turns Bedrock's binary frames into SSE.
        client = client.with_middleware(_pass_on_async if inspect.iscoroutinefunction(client.post) else _pass_on)
    return lambda body: _post(client, sdk, dialect.route, body=body)  # Azure, Bedrock and Vertex edit the body.


def _pass_on(request: Any, call_next: Any) -> Any:
    return call_next(request)


async def _pass_on_async(request: Any, call_next: Any) -> Any:
    return await call_next(request)


def sdk_of(client: Any) -> Sdk:
    packages = {base.__module__.partition(".")[0] for base in type(client).__mro__}
    if not packages & {"anthropic", "openai"} or not hasattr(client, "with_options"):
        raise SetupError(f"client must be a client of the `openai` or `anthropic` SDK; got {type(client).__name__}.")
    return "anthropic" if "anthropic" in packages else "openai"


def _auth(dialect: Dialect, key: str | None) -> dict[str, str]:
    name, template = dialect.key_header
    return {name: template.format(key)} if key else {}


async def _post(client: Any, sdk: Any, route: str, **payload: Any) -> httpx2.Response:
    try:
        response: httpx2.Response = await call_user_code(
            client.post, route, cast_to=httpx2.Response, stream=True, **payload
        )
    except sdk.APIStatusError as error:
        raise http_failure(error.status_code, error.response.headers, error.response.content) from None
    except sdk.APIConnectionError as error:
        raise httpx2.NetworkError(str(error.__cause__ or "") or str(error)) from error
    except Exception as error:  # Cloud clients fetch credentials with other libraries, whose errors pass through.
        raise ProviderError(f"The SDK could not make the request: {type(error).__name__}: {error}") from error
    if inspect.iscoroutinefunction(client.post):
        return response
    return httpx2.Response(200, headers=response.headers, stream=_BlockingBody(response), request=response.request)


class _BlockingBody(httpx2.AsyncByteStream):
    """The body of a sync client's response, read in threads."""

    def __init__(self, response: httpx2.Response) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        read = partial(next, self._response.iter_raw(), None)
        while (chunk := await in_thread(read)) is not None:
            yield chunk

    async def aclose(self) -> None:
        await in_thread(self._response.close)
