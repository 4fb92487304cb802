"""Reaching a Temporal server, and carrying errors to and from it."""

import asyncio
import logging
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client, WorkflowHandle
from temporalio.envconfig import ClientConfig
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory, TerminatedError
from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig
from temporalio.service import RPCError, RPCStatusCode

from .._base import errors
from .._base.errors import CheckreinError, JournalError, ProviderError, RunBusy, ServerError, SetupError
from ..types.result import Result

if TYPE_CHECKING:
    from ..agent import Agent
    from ..journal.journal import Journal

Handle = WorkflowHandle[Any, Any]

TIMEOUT = timedelta(seconds=10)
_REFUSALS = (RPCStatusCode.UNAUTHENTICATED, RPCStatusCode.PERMISSION_DENIED)
_CAUSES = {
    "InvalidMessage": "it does not speak TLS.",
    "PrivateKeyParseError": "the client's key is not a PEM private key without a password.",
    "NoCertificatesPresented": "the client's certificate is not a PEM certificate.",
    "CertificateParseError": "a certificate's PEM file is damaged.",
    "KeyMismatch": "the client's key is not the key of its certificate.",
    "UnknownIssuer": "its certificate is from an unknown authority. Give the authority's PEM file.",
    "(?i)connection ?(closed|reset)|broken ?pipe|AlertReceived": "it hung up. It may need TLS, or a client "
    "certificate that it trusts.",
}


async def connect(server: str | Client, variables: Mapping[str, str | None]) -> Client:
    """TLS, the API key and the namespace are Temporal's own settings; `variables` replace those in the environment."""
    given = {name: value for name, value in variables.items() if value}
    if isinstance(server, Client):
        if given:
            raise SetupError("A ready Temporal client has its own namespace. Give only one of the two.")
        return server
    if "@" in server:
        raise SetupError("Temporal's address is host:port. It takes no password: set TEMPORAL_API_KEY.")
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


def served_as(agent: Agent[Any]) -> str:
    if not agent.name:
        raise SetupError("Workers know an agent by its name. Pass name= to Agent.")
    return agent.name


def redact_temporals_key(journal: Journal) -> None:
    journal.redact_also(os.environ.get("TEMPORAL_API_KEY"))


async def is_being_cancelled(workflow: Handle) -> bool:
    about = await workflow.describe(rpc_timeout=TIMEOUT)
    return not about.close_time and about.raw_description.workflow_extended_info.cancel_requested


@contextmanager
def unless_gone() -> Iterator[None]:
    """A workflow that has ended, or was never started, takes no signal and needs no cancelling."""
    try:
        yield
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise


def log_through_python() -> None:
    """The SDK's core would write to stderr by itself, in colour."""
    forwarding = LogForwardingConfig(logging.getLogger("temporalio"))
    settings = TelemetryConfig(logging=LoggingConfig(LoggingConfig.default.filter, forwarding))
    Runtime.set_default(Runtime(telemetry=settings), error_if_already_set=False)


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
    for sign, cause in _CAUSES.items():
        if re.search(sign, str(error)):
            return cause
    quoted = re.findall(r'"([^"]+)"|(InvalidCertificate\(\w+\))', str(error))
    return ("".join(quoted[-1]) if quoted else str(error) or f"no answer in {TIMEOUT.seconds} s") + "."


_IN_JOURNAL = "The run failed. The journal has the reason."


def as_failure(error: CheckreinError) -> ApplicationError:
    """The loop has retries of its own, so Temporal retries only a run that could not be held or saved."""
    may_pass = isinstance(error, RunBusy | JournalError)
    return ApplicationError(
        _IN_JOURNAL if error.result and not may_pass else str(error),  # A provider's words may quote the conversation.
        *([{"kind": error.kind, "status": error.status}] if isinstance(error, ProviderError) else []),
        type=type(error).__name__,
        non_retryable=not may_pass,
        category=ApplicationErrorCategory.BENIGN,  # The worker logs it, without a traceback.
    )


def as_error(failure: BaseException, result: Result[object] | None) -> CheckreinError:
    while failure.__cause__ and not isinstance(failure, ApplicationError):
        failure = failure.__cause__
    if isinstance(failure, ApplicationError):
        kind = getattr(errors, failure.type or "", CheckreinError)
        message = result.reason if result and failure.message == _IN_JOURNAL else failure.message
        error: CheckreinError = kind(message, **next(iter(failure.details), {}))
    else:
        how = "was terminated" if isinstance(failure, TerminatedError) else f"failed ({failure})"
        error = CheckreinError(f"The run's workflow {how}. The run can be resumed.")
    error.result = result
    return error
