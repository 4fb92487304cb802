"""What a rule may know of a call."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Any

import pydantic_core
from pydantic import BaseModel

from .._base.json_schema import parse_json
from .._base.text import portable_name
from ..state.conversation import edit_notice
from ..state.state import State
from ..tools.base import Tool
from ..types.messages import ToolCall, ToolResult
from ..types.summary import summaries_in
from .expressions import Scope


def names_of(tool: Tool) -> set[str]:
    """A server's tool is renamed when it clashes with another, which must not take it out of a rule."""
    return {tool.name, tool.key, portable_name(f"{tool.server}_{tool.key}")} if tool.key else {tool.name}


def validated_arguments(tool: Tool, arguments: dict[str, Any]) -> dict[str, Any]:
    """As the tool gets them: converted to its types, and with its defaults."""
    if tool.validated and isinstance(values := tool.validated(arguments), dict):
        return values
    properties = tool.schema.get("properties", {}).items()
    return {name: it["default"] for name, it in properties if isinstance(it, dict) and "default" in it} | arguments


def as_plain(value: Any) -> Any:
    """As JSON data, but for a `Decimal`, which stays a number."""
    if type(value) in (str, int, float, bool) or value is None:
        return value
    if type(value) is dict and all(type(key) is str for key in value):  # The usual case, ahead of the slow checks.
        return {key: as_plain(item) for key, item in value.items()}
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, BaseModel) or hasattr(value, "__dataclass_fields__"):
        fields = (
            dict(value)
            if isinstance(value, BaseModel)
            else {it: getattr(value, it) for it in value.__dataclass_fields__}
        )
        return as_plain(fields["root"] if getattr(value, "__pydantic_root_model__", False) else fields)
    if isinstance(value, Mapping):
        return {str(as_plain(key)): as_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [as_plain(item) for item in value]
    return pydantic_core.to_jsonable_python(value)


@dataclass
class Facts:
    tool: Tool
    call: ToolCall
    """With its arguments validated."""
    context: Mapping[str, Any]
    labels: frozenset[str]
    earlier_calls: Callable[[], list[dict[str, Any]]]
    run_scope: Scope = field(default_factory=Scope)
    """The calls of one run may share it, so read `scope` anew after each `await`."""

    @property
    def scope(self) -> Scope:
        return self.run_scope.move_to(self._variable, self.labels)

    @cached_property
    def _variable(self) -> Callable[[str], Any]:
        tool, arguments, context, labels = self.tool, self.call.arguments, self.context, self.labels
        variables: dict[str, Callable[[], Any]] = {
            "tool": lambda: tool.key or tool.name,
            "args": lambda: as_plain(arguments),
            "context": lambda: dict(context),
            "labels": lambda: sorted(labels),
            "calls": self.earlier_calls,
        }
        return lambda name: variables[name]()


def calls_made(
    states: Iterable[State], tools: Mapping[str, Tool], but: tuple[State, str] | None = None, *, results: bool = True
) -> list[dict[str, Any]]:
    """The calls of these runs and their chats, as a rule's `calls`. Those in flight count, and are not ok.

    Handing values to CEL is most of what such a rule costs, so `results` is false unless one reads them.
    """
    found = []
    for state in states:
        for call, result in _calls_in(state):
            if (result or (state, call.id) != but) and (not result or result.outcome != "not_run"):
                whole = result and state.conversation.whole_results.get(call.id, result.text)
                found.append(_described(call, result, (whole or "") if results else None, tools.get(call.name)))
                found += result.for_rules[1:] if result else ()
        for replaced in summaries_in(state.conversation.messages):
            # They have no `result`, so a rule that reads it fails, and so denies.
            for call, result in replaced.calls:
                found += [_described(call, result, None, tools.get(call.name)), *result.for_rules[1:]]
    return found


def unremembered(state: State) -> Iterator[State]:
    """The run, and each sub-agent whose calls are not already kept with its result."""
    yield state
    for run_id, child in state.children.items():
        if child.events and run_id.rpartition("/")[2] not in state.remembered:
            yield from unremembered(child)


def as_taken(name: str, arguments: dict[str, Any], tool: Tool | None) -> dict[str, Any]:
    with suppress(Exception):  # The tool may have changed since.
        arguments = as_plain(validated_arguments(tool, arguments)) if tool else arguments
    return {"tool": (tool and tool.key) or name, "args": arguments}


def _calls_in(state: State) -> Iterator[tuple[ToolCall, ToolResult | None]]:
    yield from state.conversation.answered_calls()
    for call in state.conversation.open_calls.values():
        if started := state.started_calls.get(call.id):
            yield call if started.arguments == call.arguments else ToolCall(call.id, call.name, started.arguments), None


def _described(call: ToolCall, result: ToolResult | None, text: str | None, tool: Tool | None) -> dict[str, Any]:
    arguments = call.arguments if not result or result.made_with is None else result.made_with
    taken = result.for_rules[0] if result and result.for_rules else as_taken(call.name, arguments, tool)
    about = taken | {"ok": bool(result and result.outcome == "ok")}
    if text and result:
        text = text.removeprefix(edit_notice(result.made_with))
    if text and text[0] in "{[":
        with suppress(ValueError):
            return about | {"result": parse_json(text)}
    return about if text is None else about | {"result": text}
