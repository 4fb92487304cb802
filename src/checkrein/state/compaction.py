"""Chooses how to make a conversation smaller. Sizes are in bytes of text.

Each change costs the provider's prompt cache, so one is chosen only if it frees a large part of the room.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

from ..types.events import Cut
from ..types.messages import Media, Message, Part, Text, Thinking, ToolCall, ToolResult
from ..types.summary import AFTER_SUMMARY, summary_message
from .conversation import Conversation

BYTES_PER_TOKEN = 4
# These four are shares of the room.
_FULL_AFTER_CUTS = 0.6
_KEPT_AFTER_SUMMARY = 1 / 4
_SUMMARY = 1 / 6
_LEAST_GAIN = 1 / 4
_SHORTEST_SUMMARY = 300
_LONGEST_SUMMARY = 16_000
_WORTH_CUTTING = 600
_MARKER = 150
_ALWAYS_KEPT = 200  # Characters.
_NEWEST_ADVANTAGE = 4
_MEDIA_SIZE = 6000  # An image is about as many tokens as this much text.
_FRAMING = 16


class Summarise(NamedTuple):
    """Replace this many of the first messages with a summary of at most `longest` bytes."""

    messages: int
    longest: int


Plan = tuple[Cut, ...] | Summarise


def plan(conversation: Conversation, unknown: Sequence[ToolCall], room: int, *, must: bool) -> Plan | None:
    """The next step for messages that should fit in `room`. With `must`, a step of any size is better than none.

    Every step makes the messages smaller, so that the steps come to an end.
    """
    messages, prompt_at = conversation.messages, conversation.prompt_at
    sizes = [size_of([message]) for message in messages]
    excess, least = sum(sizes) - room * _FULL_AFTER_CUTS, 1 if must else room * _LEAST_GAIN
    # The model has not yet seen the newest results, so they are spared unless they are the cause.
    cuts, freed = _cuts(messages, excess, spare_newest=sizes[-1] <= room * _FULL_AFTER_CUTS)
    if cuts and freed >= excess:
        return cuts

    longest = min(max(int(room * _SUMMARY), _SHORTEST_SUMMARY), _LONGEST_SUMMARY)
    added = longest + size_of([summary_message("", (), unknown), AFTER_SUMMARY])
    to_keep = (room - sizes[prompt_at]) * _KEPT_AFTER_SUMMARY
    sizes[prompt_at] = 0  # The prompt stays as it is.
    if sum(sizes[: (end := _end_of_summary(conversation, sizes, to_keep))]) - added >= max(least, added / 2):
        return Summarise(end, longest)

    cuts, freed = _cuts(messages, excess, spare_newest=False)
    if freed >= least:
        return cuts
    if must and sum(sizes) - added >= added / 2:
        return Summarise(prompt_at if prompt_at == len(messages) - 1 else len(messages), longest)
    return None


def _cuts(messages: Sequence[Message], excess: float, *, spare_newest: bool) -> tuple[tuple[Cut, ...], int]:
    """Cuts to the largest tool results, until they free the excess, and how much they free."""
    candidates = []
    for index, message in enumerate(messages[: len(messages) - spare_newest]):
        for place, result in enumerate(message.tool_results):
            if len(result.text) > _WORTH_CUTTING or result.media:
                size, is_newest = _size(result), index == len(messages) - 1
                keep = max(_ALWAYS_KEPT, len(result.text) // 8 * is_newest)
                gain = size - len(result.text[:keep].encode()) - _MARKER
                candidates.append((size / _NEWEST_ADVANTAGE if is_newest else size, gain, Cut(index, place, keep)))
    cuts, freed = [], 0
    for _, gain, cut in sorted(candidates, key=lambda candidate: -candidate[0]):
        if freed < excess:
            cuts.append(cut)
            freed += gain
    return tuple(cuts), freed


def _end_of_summary(conversation: Conversation, sizes: Sequence[int], to_keep: float) -> int:
    """Where the kept messages begin: at a user's message or, within this run, at a reply. Roles then alternate."""
    end, kept = 0, sum(sizes)
    for index, message in enumerate(conversation.messages):
        is_own = index > conversation.prompt_at
        continues_a_reply = is_own and conversation.messages[index - 1].role == "assistant"
        if message.role == ("assistant" if is_own else "user") and not continues_a_reply:
            end = index
            if kept <= to_keep:
                break
        kept -= sizes[index]
    return end


def size_of(messages: Iterable[Message]) -> int:
    return sum(_size(part) for message in messages for part in message.content)


def _size(part: Part) -> int:
    match part:
        case Text() | Thinking():
            return _FRAMING + len(part.text.encode())
        case ToolResult():
            return _FRAMING + len(part.text.encode()) + _MEDIA_SIZE * len(part.media)
        case ToolCall():
            return _FRAMING + len(part.name) + len(msgspec.json.encode(part.arguments))
        case _:
            return _MEDIA_SIZE if isinstance(part, Media) else len(msgspec.json.encode(part))
