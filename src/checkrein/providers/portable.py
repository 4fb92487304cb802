"""Names, call ids and schemas in forms that every provider takes, so that a history can move between them."""

import functools
import hashlib
import re
from typing import Any

from ..messages import ToolCall, ToolResult
from ..schemas import HOLD_NAMED_SCHEMAS, HOLD_SCHEMAS

LONGEST_NAME = 64
_COMBINATORS = ("allOf", "anyOf", "oneOf")


def digest(text: str, length: int) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:length]


@functools.lru_cache(maxsize=4096)
def portable_name(name: str) -> str:
    """Letters, digits, `_` and `-`, starting with a letter or `_`: the strictest rule of any provider."""
    safe = re.sub("[^a-zA-Z0-9_-]", "_", name)
    if not re.match("[a-zA-Z_]", safe):
        safe = f"_{safe}"
    return safe if len(safe) <= LONGEST_NAME else f"{safe[: LONGEST_NAME - 9]}_{digest(name, 8)}"


class CallIds:
    """The ids of one request. A provider gets its own ids back; the rest are nine characters, as Mistral requires."""

    def __init__(self) -> None:
        self._used: set[str] = set()
        self._by_call: dict[str, str] = {}

    def of_call(self, call: ToolCall, *, own: bool) -> str:
        wire_id = call.provider_id if own else ""
        if not wire_id or wire_id in self._used:
            wire_id = f"c{len(self._used):08}"
            while wire_id in self._used:
                wire_id = digest(wire_id, 9)
        self._used.add(wire_id)
        self._by_call[call.id] = wire_id
        return wire_id

    def of_result(self, result: ToolResult) -> str:
        return self._by_call[result.call_id]


def portable_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """A copy to show the model: a plain object at the root. Arguments are still validated against the original."""
    root = {"properties": {}, **_inline(schema, schema), "type": "object"}
    for combinator in _COMBINATORS:  # Anthropic and OpenAI refuse these at the root.
        for branch in [_inline(branch, schema) for branch in root.pop(combinator, ()) if isinstance(branch, dict)]:
            root["properties"] = _merge_properties(root["properties"], branch.get("properties", {}))
            if combinator == "allOf" and branch.get("required"):
                root["required"] = list(dict.fromkeys([*root.get("required", ()), *branch["required"]]))
    for refused in ("$schema", "enum", "const", "not"):
        root.pop(refused, None)
    return _adapt(root)  # type: ignore[no-any-return]


def _inline(schema: dict[str, Any], document: dict[str, Any]) -> dict[str, Any]:
    found = re.fullmatch(r"#/(\$defs|definitions)/(.+)", str(schema.get("$ref")))
    if found and isinstance(target := document.get(found[1], {}).get(found[2]), dict):
        return {**target, **{key: value for key, value in schema.items() if key != "$ref"}}
    return schema


def _merge_properties(known: dict[str, Any], more: dict[str, Any]) -> dict[str, Any]:
    either = {name: {"anyOf": [known[name], more[name]]} for name in more if known.get(name, more[name]) != more[name]}
    return {**known, **more, **either}


def _adapt(node: Any) -> Any:
    if isinstance(node, list):
        return [_adapt(item) for item in node]
    if not isinstance(node, dict):
        return node
    node = {**node, **{key: _adapt(node[key]) for key in HOLD_SCHEMAS if key in node}}
    for key in HOLD_NAMED_SCHEMAS:
        if isinstance(node.get(key), dict):
            node[key] = {name: _adapt(child) for name, child in node[key].items()}
    if "array" in (types if isinstance(types := node.get("type"), list) else [types]):
        node.setdefault("items", {})  # OpenAI refuses an array without it.
    if "const" in node:
        node["enum"] = [node.pop("const")]  # Gemini has no `const`.
    return node
