"""The type that an answer must have."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import pydantic

from .._base.errors import SetupError
from .._base.json_schema import JsonSchema, map_schemas, parse_json, refuse_miscased
from .._base.type_checker import InvalidValue, TypeChecker

_FENCE = re.compile(r"^[ \t]*```[a-zA-Z]*[ \t]*\r?$", re.MULTILINE)


class InvalidAnswer(Exception):
    """What is wrong with an answer, for the model. It does not quote the answer."""


def _schema_in(given: Mapping[str, Any]) -> dict[str, Any]:
    """JSON Schema ignores what it does not know, so a mistaken schema would pass every answer."""
    if given.keys() == {"schema"} and isinstance(given["schema"], Mapping):  # This is the form that agent files use.
        return _schema_in(given["schema"])
    refuse_miscased(dict(given))
    if "type" not in given and given.keys() & {"properties", "required"}:
        return {"type": "object", **given}
    if not given.keys() & {"type", "$ref", "anyOf", "oneOf", "allOf", "enum", "const", "items"}:
        raise ValueError('it says nothing of the answer. A schema looks like {"type": "object", "properties": ...}.')
    return dict(given)


class OutputType:
    """A pydantic model, dataclass, TypedDict or other type, or a JSON Schema."""

    def __init__(self, given: Any) -> None:
        self._checker: JsonSchema | TypeChecker
        try:
            if isinstance(given, Mapping):
                self.schema = _schema_in(given)
                self._checker = self._as_shown = JsonSchema(self.schema, quote_values=False, check_formats=True)
            else:
                self._checker = TypeChecker(given, quote_values=False)
                self.schema, self._as_shown = self._checker.schema, self._checker.as_shown
        except (pydantic.PydanticUserError, NameError, TypeError, ValueError, RecursionError) as error:
            reason = str(error).splitlines()[0]
            raise SetupError(
                f"output is not a type or JSON Schema that can be checked: {reason}", setting=("output",)
            ) from None

    @property
    def bare_schema(self) -> dict[str, Any]:
        """The schema without the text of `Annotated`."""
        return self._checker.bare_schema if isinstance(self._checker, TypeChecker) else self.schema

    def validate(self, value: Any) -> Any:
        """The caller's type for a JSON value."""
        if problems := self._checker.problems(value):
            raise InvalidAnswer("; ".join(problems) + ".")
        try:
            return self._checker.convert(value) if isinstance(self._checker, TypeChecker) else value
        except InvalidValue as error:
            raise InvalidAnswer(str(error)) from None

    def restore(self, answer: str) -> Any:
        """The caller's type for a saved answer that today's checks would send back. None if the type refuses it."""
        with suppress(pydantic.ValidationError):
            return self._checker.restore(answer) if isinstance(self._checker, TypeChecker) else None
        return None

    def read_text(self, text: str) -> Any:
        """The JSON value of a plain reply: the whole of it, or its only fenced block."""
        around = _FENCE.split(text)
        for candidate in [text, *(around[1:2] if len(around) == 3 else ())]:
            try:
                value = parse_json(candidate)
            except ValueError:
                continue
            if self._as_shown.accepts(value) or not self._as_shown.accepts(text.strip()):
                return value
        if self.schema.get("type") == "object" or self._checker.problems(text.strip()):
            raise InvalidAnswer("The reply is not JSON.")
        return text.strip()  # The type takes a string.


def nested(schema: dict[str, Any], under: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The schema as a property of another, and the definitions that must move up to that one's root."""

    def repoint(node: dict[str, Any]) -> dict[str, Any]:
        if re.match(r"#($|/(?!\$defs/|definitions/))", str(node.get("$ref"))):
            node["$ref"] = f"#/properties/{under}{node['$ref'][1:]}"
        return node

    schema = map_schemas({key: value for key, value in schema.items() if key not in ("$schema", "$id")}, repoint)
    return schema, {key: schema.pop(key) for key in ("$defs", "definitions") if key in schema}
