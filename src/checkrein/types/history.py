"""Conversations as plain data: saving them, loading them, and closing calls that were left open."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from .._base.errors import SetupError
from .._base.json_schema import parse_json
from .messages import UNKNOWN_OUTCOME, HostedStep, Media, Message, Text, Thinking, ToolCall, ToolResult, labelled
from .summary import summaries_in

FORMAT_VERSION = 1
INTERRUPTED = f"The call was interrupted. {UNKNOWN_OUTCOME}"

_FREE_FORM = ("arguments", "opaque", "made_with", "for_rules", "unknown_calls")
_PARTS_BY_ROLE = {
    "user": (Text, Media),
    "assistant": (Text, Thinking, ToolCall, Media, HostedStep),
    "tool": (ToolResult,),
}


def dump_history(messages: Sequence[Message]) -> list[dict[str, Any]]:
    """Each message carries the version, so that any slice of a history is a history."""
    saved: list[dict[str, Any]] = []
    for message, data in zip(messages, msgspec.json.decode(msgspec.json.encode(messages)), strict=True):
        if message.content == (Text(message.text),):
            data["content"] = message.text
        saved.append({"version": FORMAT_VERSION, **data})
    return saved


def load_history(saved: Iterable[Mapping[str, Any] | Message]) -> list[Message]:
    if isinstance(saved, str | bytes | Mapping) or not isinstance(saved, Iterable):
        raise SetupError(f"A history is a list of messages, as `chat.history` gives; got {type(saved).__name__}.")
    return [load_message(data, f"Message {number} of the history") for number, data in enumerate(saved, 1)]


def load_message(data: Mapping[str, Any] | Message, label: str = "The message") -> Message:
    if isinstance(data, Message):
        data = msgspec.to_builtins(data)
    if not isinstance(data, Mapping):
        raise SetupError(f"{label} must be a mapping with `role` and `content`; got {type(data).__name__}.")
    fields = dict(data)
    if (version := fields.pop("version", FORMAT_VERSION)) != FORMAT_VERSION:
        raise SetupError(f"{label} has format version {version!r}, and this Checkrein reads {FORMAT_VERSION}. Upgrade.")
    if fields.get("role") == "system":
        raise SetupError(f"{label} has the role 'system'. Pass the system prompt as Agent(system=...).")
    if isinstance(fields.get("content"), str):
        fields["content"] = [{"type": "text", "text": fields["content"]}]
    try:
        message = msgspec.convert(fields, Message)
        for part in message.content:
            for free in filter(None, [getattr(part, name, None) for name in _FREE_FORM]):
                parse_json(msgspec.json.encode(free).decode())  # As strict as when a model sent it.
    except (ValueError, TypeError, RecursionError) as error:
        raise SetupError(f"{label} is not valid: {error}.") from None
    for part in message.content:
        if not isinstance(part, _PARTS_BY_ROLE[message.role]):
            raise SetupError(f"{label} has the role {message.role!r}, which cannot hold a {type(part).__name__} part.")
    list(summaries_in([message]))  # This refuses a summary that is not valid.
    return message


def pair_calls(messages: Sequence[Message]) -> list[Message]:
    """The messages with exactly one result after each call, in call order, as every provider demands."""
    paired: list[Message] = []
    calls: list[ToolCall] = []
    results: dict[str, ToolResult] = {}
    labels: tuple[str, ...] = ()
    for message in [*messages, None]:
        if message and message.role == "tool":
            results |= {result.call_id: result for result in message.tool_results}
            labels += message.labels
            continue
        if strays := results.keys() - {call.id for call in calls}:
            raise SetupError(f"The history has a result for {min(strays)!r}, but no such call just before it.")
        if calls:
            answers = (results.get(call.id) or ToolResult(call.id, call.name, INTERRUPTED, "unknown") for call in calls)
            paired.append(labelled(Message("tool", tuple(answers)), labels))
        if message:
            paired.append(message)
            calls, results, labels = message.tool_calls, {}, ()
    return paired
