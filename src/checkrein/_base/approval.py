"""What an `on_approval` handler can answer, besides `True`, `False` and a reason."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import pydantic_core

from .errors import SetupError
from .json_schema import JsonSchema, parse_json


@dataclass(frozen=True, kw_only=True)
class Approve:
    """An `on_approval` handler's yes: `Approve(arguments={"order": 7, "amount": 80}, by="duty-manager")`."""

    arguments: Mapping[str, Any] | None = None
    """The whole arguments to make the call with, in place of the model's."""
    by: str | None = None
    """Who decided, for the record."""
    for_chat: bool = False
    """Also approve the tool for the rest of the chat, if the request has `may_stand`."""


@dataclass(frozen=True)
class Deny:
    """An `on_approval` handler's no: `Deny("Refunds stop at 100.", by="duty-manager")`."""

    reason: str = ""
    """What the model is told."""
    _: KW_ONLY
    by: str | None = None
    """Who decided, for the record."""


def checked_name(by: object) -> str | None:
    if by is not None and not (isinstance(by, str) and by.strip()):
        raise SetupError(f'by must be text that names who decided, such as "duty-manager", and not {by!r}.')
    return by


def checked_edit(arguments: object, schema: dict[str, Any] | None = None) -> dict[str, Any]:
    """An approver's arguments as JSON data. Raises `SetupError` unless they are an object that fits the schema."""
    if not isinstance(arguments, Mapping):
        raise SetupError(f'arguments must be a dict, such as {{"amount": 80}}, and not {type(arguments).__name__}.')
    try:
        edit: dict[str, Any] = parse_json(pydantic_core.to_json(dict(arguments)).decode())
    except ValueError as error:
        raise SetupError(f"The arguments cannot be written as JSON: {error}.") from None
    try:
        problems = JsonSchema(schema).problems(edit) if schema else []
    except ValueError:  # Redaction can spoil a saved schema. The executor checks against the real one.
        problems = []
    if problems:
        raise SetupError(f"The arguments are not valid: {'; '.join(problems)}.")
    return edit
