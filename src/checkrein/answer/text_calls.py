"""Recognises a reply that is only a tool call, which a server has left in the text instead of parsing it."""

import json
import re
from collections.abc import Container
from typing import Any

_OPENING = re.compile(r"\s*(?:```\w*\s*)?")
# The markup that chat templates put around calls, as in <tool_call>, [TOOL_CALLS], <|python_tag|> and <invoke name=.
_MARKUP = re.compile(
    r"(?i)<[^<>\s]{0,30}(tool|function|invoke|python_tag|channel|start)|\[TOOL_(CALLS|REQUEST)]|functools\[|to=functions\."
)
_AS_PYTHON = re.compile(r"(?:\[|print\()?(?:functions\.|default_api\.)?([\w-]+)\((?:\s*\w+\s*=|\s*[{\"']|\))")
_NAMES_IT = ("name", "tool", "tool_name", "function", "action")
_HOLDS_ARGUMENTS = {"arguments", "parameters", "args", "input", "action_input", "tool_input"}
_HEAD = 300  # A call names its tool at the start.


def call_in_text(text: str, tools: Container[str]) -> str | None:
    """The tool that the text calls, if it is nothing but calls. Prose that shows a call is an answer."""
    opening = _OPENING.match(text)
    head = text[(start := opening.end() if opening else 0) : start + _HEAD]
    if _MARKUP.match(head):
        return next((word for word in re.findall(r"[\w-]+", head) if word in tools), None)
    if found := _AS_PYTHON.match(head):
        return found[1] if found[1] in tools and text.rstrip().rstrip("`\n").endswith((")", ")]")) else None
    if not head.startswith(("{", "[")):
        return None
    try:
        data, end = json.JSONDecoder().raw_decode(text, start)
    except (ValueError, RecursionError):  # A call that is not even valid JSON is no answer either.
        found = re.match(r"""[\[{\s]+["']name["']\s*:\s*["']([\w-]+)["']\s*,\s*["'](arguments|parameters)""", head)
        return found[1] if found and found[1] in tools else None
    rest = text[end:].strip().strip("`;,\n ")
    return _named_in(data, tools) if not rest or rest.startswith(("{", "</")) else None


def _named_in(data: Any, tools: Container[str]) -> str | None:
    if isinstance(data, list) and data:
        data = data[0]
    if not isinstance(data, dict):
        return None
    for wrapper in ("function", "tool_call", "tool_calls", "function_call"):
        if isinstance(inner := data.get(wrapper), dict | list):
            return _named_in(inner, tools)
    names = (data[key].removeprefix("functions.") for key in _NAMES_IT if isinstance(data.get(key), str))
    is_call = len(data) == 1 or not _HOLDS_ARGUMENTS.isdisjoint(data)
    return next((name for name in names if name in tools), None) if is_call else None
