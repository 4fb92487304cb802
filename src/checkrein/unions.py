"""Keeps a member of a union from matching a value by dropping its fields.

Pydantic ignores the fields that a class does not know. So a flight with a bad date, which fails as a `Flight`,
would pass as an empty `NotFound`.
"""

from typing import Any

import pydantic
import pydantic_core

_CLASSES = ("model", "dataclass", "typed-dict")
_HOLD_SCHEMAS = ("choices", "fields", "steps")
_CLOSED = ":closed"


def validator_of(adapter: pydantic.TypeAdapter[Any]) -> Any:
    """The adapter's validator, except that anywhere within a union a class refuses the fields that it would drop."""
    has_union = False

    def rewritten(node: Any, in_union: bool) -> Any:
        nonlocal has_union
        if isinstance(node, list | tuple):
            return type(node)(rewritten(item, in_union) for item in node)
        if not isinstance(node, dict):
            return node
        if not isinstance(kind := node.get("type"), str):  # Schemas by name or by tag.
            return {key: rewritten(child, in_union) for key, child in node.items()}
        has_union |= kind == "union"
        copy = {
            key: rewritten(child, in_union or kind == "union") if _holds_schemas(key) else child
            for key, child in node.items()
        }
        if kind == "definitions":  # One class may be used both inside and outside a union.
            copy["definitions"] = [rewritten(it, closed) for it in node["definitions"] for closed in (False, True)]
        return _closed(copy) if in_union else copy

    schema = rewritten(adapter.core_schema, False)
    # By default, each class's own validator would be used in place of its part of this schema.
    return pydantic_core.SchemaValidator(schema, _use_prebuilt=False) if has_union else adapter.validator


def _holds_schemas(key: str) -> bool:
    return key.endswith("schema") or key in _HOLD_SCHEMAS


def _closed(node: dict[str, Any]) -> dict[str, Any]:
    node |= {key: node[key] + _CLOSED for key in ("ref", "schema_ref") if key in node}
    if node["type"] in _CLASSES and (config := node.get("config", {})).get("extra_fields_behavior") != "allow":
        node["config"] = config | {"extra_fields_behavior": "forbid"}
    if node.get("extra_behavior") == "ignore":
        node["extra_behavior"] = "forbid"
    return node
