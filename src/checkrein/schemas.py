"""Reads JSON strictly, and checks it against a JSON Schema that may come from a stranger."""

from itertools import islice
from typing import Any

import jiter
import jsonschema_rs
import msgspec

_MOST_PROBLEMS = 10
_LONGEST_PROBLEM = 300


def parse_json(text: str, expected: Any = Any) -> Any:
    """Strict JSON, or `ValueError`. Nothing is repaired: a guess could run the wrong action."""
    encoded = text.encode()
    jiter.from_json(encoded, catch_duplicate_keys=True)  # Also bounds nesting; msgspec bounds numbers.
    return msgspec.json.decode(encoded, type=expected)


class Schema:
    """A compiled schema. Raises `ValueError` if it is not one, or refers to another document."""

    def __init__(self, schema: dict[str, Any], *, quote_values: bool = True, check_formats: bool = False) -> None:
        mask = None if quote_values else "the value"
        try:
            if mask:
                Schema(schema)  # A mistake in the schema itself is quoted.
            self._validator = jsonschema_rs.validator_for(
                schema, offline=True, validate_formats=check_formats, mask=mask
            )
        except jsonschema_rs.ValidationError as error:
            raise ValueError(_describe(error)) from None
        except jsonschema_rs.ReferencingError as error:
            raise ValueError(str(error)) from None

    def problems(self, value: Any) -> list[str]:
        if self._validator.is_valid(value):
            return []
        return [_describe(error) for error in islice(self._validator.iter_errors(value), _MOST_PROBLEMS)]


def _describe(error: jsonschema_rs.ValidationError) -> str:
    words, half = error.message, _LONGEST_PROBLEM // 2
    if len(words) > _LONGEST_PROBLEM:  # The offending value comes first and can be huge; the rule comes last.
        words = f"{words[:half]} ... {words[-half:]}"
    place = ".".join(map(str, error.instance_path))
    return f"{place}: {words}" if place else words
