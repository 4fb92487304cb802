"""Reads as much of a typed answer as has arrived."""

from typing import Any

lazy import jiter

from .._base.secrets import Secrets, StreamRedactor

_IN_A_NUMBER = "0123456789+-.eE"


def partial_value(text: str, *, whole_strings: bool) -> Any:
    """The object or list that the start of its JSON gives, or None. A number is left out until it is whole."""
    if not text.lstrip().startswith(("{", "[")):
        return None
    unescaped = text.replace("\\\\", "").replace('\\"', "")
    is_in_a_string = unescaped.count('"') % 2
    if not (is_in_a_string or text.endswith(("true", "false"))):
        text = text.rstrip(_IN_A_NUMBER)
    data = text.encode(errors="replace")
    try:
        return jiter.from_json(data, partial_mode="on" if whole_strings else "trailing-strings", allow_inf_nan=False)
    except ValueError:
        return None


def without_unfinished_secret(value: Any, secrets: Secrets) -> Any:
    """Only the last string in a value can be unfinished, and it may end in the first half of a secret."""
    if isinstance(value, str):
        return StreamRedactor(secrets).feed(value)
    if value and isinstance(value, dict):
        last = next(reversed(value))
        return value | {last: without_unfinished_secret(value[last], secrets)}
    if value and isinstance(value, list):
        return [*value[:-1], without_unfinished_secret(value[-1], secrets)]
    return value
