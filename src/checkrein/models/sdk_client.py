"""Sends requests through the caller's own SDK client, as for Azure, Bedrock and Vertex."""

import importlib
import inspect
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from functools import partial
from typing import Any, Literal

import httpx2
import msgspec

from .._base.concurrency import call_user_code, in_thread
from .._base.errors import ProviderError, SetupError
from .dialects.base import Dialect, Json
from .endpoints import version_headers
from .errors import http_failure
from .transport import Response, Send


def sdk_of(client: Any) -> Literal["anthropic", "openai"]:
    packages = {base.__module__.partition(".")[0] for base in type(client).__mro__}
    if not packages & {"anthropic", "openai"} or not hasattr(client, "with_options"):
        raise SetupError(f"client must be a client of the `openai` or `anthropic` SDK; got {type(client).__name__}.")
    return "anthropic" if "anthropic" in packages else "openai"


def client_sender(client: Any, dialect: Dialect) -> Send:
    """Through a copy of the client, which shares its connections and is never closed."""
    sdk, is_async = importlib.import_module(sdk_of(client)), inspect.iscoroutinefunction(client.post)
    network, headers = dialect.settings.network, version_headers(dialect)
    fields = _version_field(client, older=bool(headers))
    # The SDK merges its headers by exact name, so one that replaces its own must be spelt as that is.
    spelling = {name.lower(): name for name in client.default_headers}
    headers |= {spelling.get(name, name): value for name, value in (dialect.settings.extra_headers or {}).items()}
    timeout = httpx2.Timeout(network.idle_timeout, connect=network.connect_timeout)
    client = client.with_options(max_retries=0, timeout=timeout, default_headers=headers)
    if sdk.__name__ == "anthropic":
        # With any middleware, the SDK turns Bedrock's binary frames into SSE.
        client = client.with_middleware(_pass_on_async if is_async else _pass_on)

    @asynccontextmanager
    async def send(body: Json) -> AsyncIterator[Response]:
        response = await _post(client, sdk, dialect.route, body | fields)
        if is_async:
            async with aclosing(response), aclosing(response.aiter_bytes()) as chunks:
                yield Response(response.status_code, response.headers, lambda: anext(chunks, b""))
        else:
            read = partial(next, response.iter_bytes(), b"")
            try:
                yield Response(response.status_code, response.headers, lambda: in_thread(read))
            finally:
                await in_thread(response.close)

    return send


def _version_field(client: Any, *, older: bool) -> Json:
    """Bedrock and Vertex take the API's version in the body, and have names of their own for the older one."""
    kinds = {base.__name__.removeprefix("Async") for base in type(client).__mro__}
    if "AnthropicBedrock" in kinds:  # It refuses the SDK's default on several models.
        return {"anthropic_version": "bedrock-2023-05-31"}
    return {"anthropic_version": "vertex-2023-10-16"} if older and "AnthropicVertex" in kinds else {}


def _pass_on(request: Any, call_next: Any) -> Any:
    return call_next(request)


async def _pass_on_async(request: Any, call_next: Any) -> Any:
    return await call_next(request)


async def _post(client: Any, sdk: Any, route: str, body: Json) -> httpx2.Response:
    plain = msgspec.json.decode(msgspec.json.encode(body))  # Cloud clients edit the body, and take no encoded parts.
    try:
        response: httpx2.Response = await call_user_code(
            client.post, route, cast_to=httpx2.Response, stream=True, body=plain
        )
    except sdk.APIStatusError as error:
        raise http_failure(error.status_code, error.response.headers, error.response.content) from None
    except sdk.APIConnectionError as error:
        raise httpx2.NetworkError(str(error.__cause__ or "") or str(error)) from error
    except Exception as error:  # Cloud clients fetch credentials with other libraries, whose errors pass through.
        raise ProviderError(f"The SDK could not make the request: {type(error).__name__}: {error}") from error
    return response
