"""Recognises a reply that is only a tool call, which a server has left in the text instead of parsing it."""

import json
import re
from collections.abc import Mapping
from typing import Any

from .._base.json_schema import Json, subschemas

_OPENING = re.compile(r"\A\s*(?:```\w*\s*)?")
# The markup that chat templates put around calls, as in <tool_call>, [TOOL_CALLS], <|python_tag|> and <invoke name=.
_MARKUP = re.compile(
    r"(?i)<[^<>\s]{0,30}(tool|function|invoke|python_tag|channel|start)|\[TOOL_(CALLS|REQUEST)]|functools\[|to=functions\."
)
_NAME = r"(?:functions\.|default_api\.|call:)?(?P<name>[\w-]{1,128})"
# Each matches from the start of a reply. All but the last must reach its end, so that no prose follows the call.
_FORMS = (
    # add(a=1)
    rf"""(?:\[|print\()?{_NAME}\((?=\s*\w+\s*=|\s*[{{"']|\)).*\)]?\Z""",
    # add{"a": 1} and functions.add:0{"a": 1}, which are left when a server strips a template's special tokens.
    rf"""{_NAME}(?::\d+)?\s*\{{(?=\s*(?:["'}}]|\w+:))(?:"(?:\\.|[^"\\])*+"?|[^}}]|}}(?! \w+ ))*+(?<=}})\Z""",
    # <add><a>1</a></add> and <add a="1"/>
    rf"<{_NAME}(?=[\s/>])(?:[^<>]*/>|.*</(?P=name)>)\Z",
    # The ReAct prompt's form.
    rf"(?:Thought:.*?\n)?Action: *{_NAME}\s+Action Input:",
)
_WRAPPERS = re.compile(r"(?:<[\w|:-]+>\s*){0,3}")
_AFTER_A_CALL = re.compile(r"(?:[\s`;,]|</[\w|:-]+>|<\|\w+\|>)*+(?:\Z|(?:<[\w|:-]+>\s*)?\{)")
_NAMES_IT = ("name", "tool", "tool_name", "function", "action")
_HOLDS_ARGUMENTS = {"arguments", "parameters", "args", "input", "action_input", "tool_input"}
_HEAD = 300  # A call names its tool at the start.


def call_in_text(text: str, tools: Mapping[str, Json], output: Json | None = None) -> str | None:
    """The tool that the text calls, if it is nothing but calls. Prose that shows a call is an answer.

    `tools` holds each tool's schema, and `output` is the schema of a typed answer.
    """
    text = _OPENING.sub("", text, count=1).rstrip().rstrip("`\n")
    if _MARKUP.match(head := text[:_HEAD]) and (
        named := [word for word in re.findall(r"[\w-]+", head) if word in tools]
    ):
        return str(named[0])
    for form in _FORMS:
        if (found := re.match(form, text, re.DOTALL)) and found["name"] in tools:
            return found["name"]
    if not (text := _WRAPPERS.sub("", text, count=1)).startswith(("{", "[")):
        return None
    try:
        data, end = json.JSONDecoder().raw_decode(text)
    except ValueError, RecursionError:  # A call that is not even valid JSON is no answer either.
        found = re.match(r"""[\[{\s]+["']name["']\s*:\s*["']([\w-]+)["']\s*,\s*["'](arguments|parameters)""", text)
        return found[1] if found and found[1] in tools else None
    name = _named_in(data, tools) if _AFTER_A_CALL.match(text, end) else None
    # An output type may rightly look like a call, but then it declares every field.
    return None if name and output and _declares(output, _first(data)) else name


def _first(data: Any) -> Any:
    return data[0] if isinstance(data, list) and data else data


def _declares(schema: Json, data: Json) -> bool:
    """Whether some object in the schema has all the fields of `data`."""
    return any(data.keys() <= set(node.get("properties", ())) for node in subschemas(schema))


def _named_in(data: Any, tools: Mapping[str, Json]) -> str | None:
    if not isinstance(data := _first(data), dict):
        return None
    for wrapper in ("function", "tool_call", "tool_calls", "function_call"):
        if isinstance(inner := data.get(wrapper), dict | list):
            return _named_in(inner, tools)
    match list(data.items()):
        case [(str(name), dict(arguments))] if name in tools:  # With other fields, it is data about the tool's subject.
            return name if _declares(tools[name], arguments) else None
    names = (data[key].removeprefix("functions.") for key in _NAMES_IT if isinstance(data.get(key), str))
    is_call = len(data) == 1 or not _HOLDS_ARGUMENTS.isdisjoint(data)
    return next((name for name in names if name in tools), None) if is_call else None
