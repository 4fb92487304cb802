"""A run's context: whom it is for, as its tools and checks read it."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
import pydantic_core

from ..errors import SetupError
from ..redaction import Secrets
from ..tasks import current_context

Context = dict[str, Any] | None


def checked_context(context: Context, secrets: Secrets) -> dict[str, Any]:
    """As it would come back from a journal, so that a resumed run sees the same."""
    try:
        plain = msgspec.json.decode(pydantic_core.to_json(context), type=dict[str, Any]) if context else {}
    except ValueError as error:
        raise SetupError(f"context must be a dict of values that can be JSON: {error}") from None
    for name, value in plain.items():
        if secrets.scrub([name, value]) != [name, value]:  # A resumed run would act for "[redacted]".
            raise SetupError(
                f"context[{secrets.redact(name)!r}] holds one of the agent's secrets, such as a key or a "
                "token. Those are never recorded, and the context is. Give an id in its place."
            )
    return plain


@contextmanager
def acting_for(context: dict[str, Any]) -> Iterator[None]:
    outer = current_context.set(copy.deepcopy(context))  # Readers are handed the event that holds it.
    try:
        yield
    finally:
        with suppress(ValueError):  # A task that is destroyed unfinished gets here in another context.
            current_context.reset(outer)


def context_key() -> bytes:
    """The same for runs with an equal context. Contexts are compared as JSON, in which 1 is not true."""
    return msgspec.json.encode(current_context.get() or {}, order="sorted")


def run_context() -> dict[str, Any]:
    """In a tool, a guardrail, a validator or a handler: the `context` that the run was started with."""
    if (context := current_context.get()) is None:
        raise SetupError("run_context() works only inside a run, and not while a `shared` server's session is opened.")
    return copy.deepcopy(context)
