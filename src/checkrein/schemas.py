"""Reads JSON strictly, and checks it against a JSON Schema that may come from a stranger."""

import contextlib
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import jiter
import jsonschema_rs
import msgspec

from .redaction import start_of

MOST_REFERENCES = 2000  # The library's work grows with the square of a chain of them.
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_MOST_PROBLEMS = 10
_LONGEST_PROBLEM = 300
HOLD_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
HOLD_SCHEMAS = ("items", "prefixItems", "additionalProperties", "allOf", "anyOf", "oneOf", "not", "if", "then", "else")
_KEYWORDS = {
    keyword.lower(): keyword
    for keyword in (
        *HOLD_SCHEMAS,
        *("type", "enum", "const", "$ref", "required", "properties", "patternProperties", "pattern", "format"),
        *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "uniqueItems"),
        *("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"),
    )
}
_UNEXPLAINED = "the value does not fit the schema"
_EFFORT = 500_000  # In bytes of JSON looked at; following a reference counts as 200 more.


def parse_json(text: str, expected: Any = Any) -> Any:
    """Strict JSON, or `ValueError`. Nothing is repaired: a guess could run the wrong action."""
    encoded = text.encode()
    jiter.from_json(encoded, catch_duplicate_keys=True)  # Also bounds nesting; msgspec bounds numbers.
    return msgspec.json.decode(encoded, type=expected)


class Schema:
    """A compiled schema. Raises `ValueError` if it is not one, or refers to another document."""

    def __init__(self, schema: dict[str, Any], *, quote_values: bool = True, check_formats: bool = False) -> None:
        self._mask = None if quote_values else "the value"
        self._check_formats = check_formats
        try:
            text = msgspec.json.encode(schema).decode()
            if sum(text.count(f'"{key}":') for key in _REFERENCES) > MOST_REFERENCES:
                raise ValueError(f"it has over {MOST_REFERENCES:,} references")
            try:
                self._compile(schema)
            except (jsonschema_rs.ValidationError, jsonschema_rs.ReferencingError):
                self._compile(_in_one_draft(schema))
        except jsonschema_rs.ValidationError as error:
            raise ValueError(_describe(error)) from None
        except (jsonschema_rs.ReferencingError, RecursionError, TypeError) as error:
            raise ValueError(str(error)) from None

    def _compile(self, schema: dict[str, Any]) -> None:
        self._schema = schema
        self.accepts = jsonschema_rs.validator_for(schema, offline=True, validate_formats=self._check_formats).is_valid

    def problems(self, value: Any) -> list[str]:
        if self.accepts(value):
            return []
        # The library decides quickly, but to explain it walks every path through the references. In a recursive
        # union, their number doubles with each level of the value. So the walk is given a budget.
        budget = _EFFORT + 10 * len(msgspec.json.encode(value))

        class Affordable:
            def __init__(self, *_: Any) -> None:
                pass

            def validate(self, instance: Any) -> None:
                nonlocal budget
                if budget < 0 or (budget := budget - 200 - len(msgspec.json.encode(instance))) < 0:
                    raise ValueError(_UNEXPLAINED)

        found = []
        with contextlib.suppress(ValueError, jsonschema_rs.ReferencingError):
            explainer = jsonschema_rs.validator_for(
                _metered(self._schema),
                offline=True,
                validate_formats=self._check_formats,
                mask=self._mask,
                keywords={"x-affordable": Affordable},
            )
            found = [_describe(error) for error in islice(explainer.iter_errors(value), _MOST_PROBLEMS)]
        return [*dict.fromkeys(found)] or [_UNEXPLAINED]


def refuse_miscased(node: Any) -> None:
    """JSON Schema ignores a keyword in another letter case, so the rule that a person meant would not hold."""
    for key, child in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        if (meant := _KEYWORDS.get(str(key).lower().replace("_", ""), key)) != key:
            raise ValueError(f"{key!r} is not a keyword, and would be ignored. Write {meant!r}")
        if key in HOLD_NAMED_SCHEMAS and isinstance(child, dict):
            refuse_miscased([*child.values()])
        elif isinstance(key, int) or key in HOLD_SCHEMAS:
            refuse_miscased(child)


def _in_one_draft(schema: dict[str, Any]) -> dict[str, Any]:
    """The meaning of a schema that has the keywords of an older draft, and names another draft or none."""
    copy: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(schema))
    needs_draft_7 = False
    for node in _subschemas(copy):
        number_the_bounds(node)
        if "json-schema.org/" in str(node.get("$schema")):
            del node["$schema"]
        needs_draft_7 |= isinstance(node.get("items"), list) or str(node.get("$id")).startswith("#")
    return {"$schema": "http://json-schema.org/draft-07/schema#"} | copy if needs_draft_7 else copy


def _subschemas(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, list):
        for item in node:
            yield from _subschemas(item)
    elif isinstance(node, dict):
        yield node
        for key, child in node.items():
            if key in (*HOLD_NAMED_SCHEMAS, "dependencies") and isinstance(child, dict):
                yield from _subschemas([*child.values()])
            elif key in (*HOLD_SCHEMAS, "additionalItems", "contains", "propertyNames"):
                yield from _subschemas(child)


def number_the_bounds(node: dict[str, Any]) -> None:
    """In draft 4, `exclusiveMinimum` is a flag on `minimum`. In every later draft, it is the number itself."""
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(flag), bool) and node.pop(flag) and bound in node:
            node[flag] = node.pop(bound)


def _metered(node: Any) -> Any:
    """The same schema, except that a reference that fails is looked into only while `x-affordable` passes."""
    if isinstance(node, list | tuple):
        return [_metered(item) for item in node]
    if not isinstance(node, dict):
        return node
    copy = {key: _metered(child) for key, child in node.items()}
    number_the_bounds(copy)
    if isinstance(draft := copy.get("$schema"), str):
        copy["$schema"] = re.sub("draft-0[46]", "draft-07", draft)  # The first that has `if`.
    for key in _REFERENCES:
        if isinstance(copy.get(key), str) and isinstance(others := copy.get("allOf", []), list):
            reference, affordable = {key: copy.pop(key)}, {"x-affordable": True}
            explained = {"if": affordable, "then": reference, "else": affordable}
            copy["allOf"] = [*others, {"if": reference, "else": explained}]
    return copy


def _describe(error: jsonschema_rs.ValidationError) -> str:
    words, half = error.message, _LONGEST_PROBLEM // 2
    if len(words) > _LONGEST_PROBLEM:  # The offending value comes first and can be huge; the rule comes last.
        words = f"{start_of(words, half)} ... {start_of(words[::-1], half)[::-1]}"
    place = ".".join(map(str, error.instance_path))
    return f"{place}: {words}" if place else words
