"""One spelling for a tool's definition, so that the order of a set does not count as a change."""

from typing import Any

import msgspec

_SETS = ("required", "enum", "type", "allOf", "anyOf", "oneOf")
_HOLD_DATA = ("const", "default", "enum", "examples", "example")
_HOLD_NAMES = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_HOLD_NAMED_SETS = ("dependentRequired", "dependencies")


def canonical(definition: Any) -> Any:
    """An MCP tool's definition, with its schemas in canonical order."""
    if not isinstance(definition, dict):
        return definition
    return definition | {
        key: canonical_schema(definition[key]) for key in definition.keys() & {"inputSchema", "outputSchema"}
    }


def canonical_schema(schema: Any) -> Any:
    """A copy in which each list that JSON Schema reads as a set is sorted. Values, such as defaults, are kept."""
    if isinstance(schema, list):
        return [*map(canonical_schema, schema)]
    if not isinstance(schema, dict):
        return schema
    copy = {}
    for key, value in schema.items():
        if key in _HOLD_NAMES + _HOLD_NAMED_SETS and isinstance(value, dict):
            value = {name: _sorted(canonical_schema(child)) for name, child in value.items()}
        elif key not in _HOLD_DATA:
            value = canonical_schema(value)
        copy[key] = _sorted(value) if key in _SETS else value
    return copy


def _sorted(value: Any) -> Any:
    if not isinstance(value, list):
        return value
    return sorted(value, key=lambda item: msgspec.json.encode(item, order="sorted"))
