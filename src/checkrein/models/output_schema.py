"""An answer's JSON Schema, in the forms that providers enforce. The answer is checked against the original."""

import msgspec

from .._base.json_schema import Json, map_schemas, subschemas
from .._base.portable_schema import portable_schema

_ENFORCED = {"type", "properties", "required", "additionalProperties", "items", "anyOf", "enum", "const"}
_KEPT = {*_ENFORCED, "$ref", "$defs", "title", "description"}
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")


def closed_schema(schema: Json) -> Json | None:
    """The schema in the keywords that constrained decoding knows, or None if they would shut out valid answers."""
    plain = portable_schema(schema)
    return None if any(map(_is_open, subschemas(plain))) else map_schemas(plain, _close)


def strict_schema(schema: Json) -> Json | None:
    """For OpenAI's strict mode, in which every property is required. None if the model would have to make one up."""
    for node in subschemas(portable_schema(schema)):
        optional = [it for name, it in node.get("properties", {}).items() if name not in node.get("required", ())]
        if not all(isinstance(it, dict) and ("default" in it or it.get("type") == "array") for it in optional):
            return None
    closed = closed_schema(schema)
    return closed and map_schemas(
        closed, lambda node: node | {"required": list(node["properties"])} if "properties" in node else node
    )


def _is_open(node: Json) -> bool:
    """Whether it takes keys or values that it does not describe, as `dict[str, int]` and `Any` do."""
    if node.keys() & {"patternProperties", "prefixItems", "allOf"}:
        return True
    types = node.get("type") if isinstance(node.get("type"), list) else [node.get("type")]
    if "object" in (types or ()):
        return bool(node.get("additionalProperties", not node.get("properties")))
    if "array" in (types or ()):
        return not node.get("items")
    return not node.keys() & {"type", "anyOf", "oneOf", "enum", "const", "$ref"}


def _close(node: Json) -> Json:
    """The model still reads the other keywords, in the description."""
    if "oneOf" in node and "anyOf" not in node:
        node["anyOf"] = node.pop("oneOf")
    kept = {key: value for key, value in node.items() if key in _KEPT or (key == "format" and value in _FORMATS)}
    if "$ref" in node:  # Nothing may stand beside a reference.
        return {"$ref": node["$ref"]}
    if rest := {key: value for key, value in node.items() if key not in kept and key != "discriminator"}:
        kept["description"] = f"{kept.get('description', '')} {msgspec.json.encode(rest).decode()}".strip()
    return kept | {"additionalProperties": False} if "properties" in kept else kept
