"""Reaching a Temporal server, and saying plainly why not."""

import asyncio
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError, RPCStatusCode

from ..errors import ServerError, SetupError

TIMEOUT = timedelta(seconds=10)
_REFUSALS = (RPCStatusCode.UNAUTHENTICATED, RPCStatusCode.PERMISSION_DENIED)


async def connect(server: str | Client, variables: Mapping[str, str | None]) -> Client:
    """TLS, the API key and the namespace are Temporal's own settings; `variables` replace those in the environment."""
    given = {name: value for name, value in variables.items() if value}
    if isinstance(server, Client):
        if given:
            raise SetupError("A ready Temporal client has its own namespace. Give only one of the two.")
        return server
    try:
        config = ClientConfig.load_client_connect_config(override_env_vars={**os.environ, **given})
    except (OSError, RuntimeError) as error:
        raise SetupError(f"Cannot read the settings for Temporal: {error}") from None
    config["target_host"] = server
    with explained(server):
        try:
            async with asyncio.timeout(TIMEOUT.seconds):
                client = await Client.connect(**config)
        except (RuntimeError, ValueError, TimeoutError) as error:
            raise ServerError(f"Cannot reach Temporal at {server}: {_cause(error)}") from None
        await client.workflow_service.describe_namespace(
            DescribeNamespaceRequest(namespace=client.namespace), timeout=TIMEOUT
        )
    return client


@contextmanager
def explained(server: str | Client) -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        where = server if isinstance(server, str) else server.service_client.config.target_host
        advice = " Check TEMPORAL_API_KEY and the certificate." if error.status in _REFUSALS else ""
        raise ServerError(f"Temporal at {where} failed: {error.message.rstrip('.')}.{advice}") from None


def _cause(error: Exception) -> str:
    """The SDK's message is a dump of nested Rust errors, of which the innermost says most."""
    quoted = re.findall(r'"([^"]+)"|(InvalidCertificate\(\w+\))', str(error))
    return ("".join(quoted[-1]) if quoted else str(error) or f"no answer in {TIMEOUT.seconds} s") + "."
