"""Chooses what to shrink when a conversation no longer fits the model."""

from collections.abc import Sequence

from ..types.events import Cut
from ..types.messages import Message

_WORTH_SHRINKING = 600  # Characters; the marker alone takes about 150.
_ALWAYS_KEPT = 200
_NEWEST_ADVANTAGE = 4
_MEDIA_WEIGHT = 6000  # An image is about as many tokens as this much text.


def choose_cuts(messages: Sequence[Message]) -> tuple[Cut, ...]:
    """Cuts to the largest tool results, until they make up a third of what all take. None if nothing is left to cut.

    Only the insides of results change, so the task and every call keep their places.
    """
    candidates = []
    for index, message in enumerate(messages):
        for place, result in enumerate(message.tool_results):
            if (size := len(result.text) + _MEDIA_WEIGHT * len(result.media)) > _WORTH_SHRINKING:
                # The model has not yet seen the newest results, so they go first only if they dwarf the older.
                rank = size / _NEWEST_ADVANTAGE if index == len(messages) - 1 else size
                candidates.append((rank, size, Cut(index, place, max(_ALWAYS_KEPT, len(result.text) // 8))))
    to_cut = sum(size for _, size, _ in candidates) / 3
    cuts = []
    for _, size, cut in sorted(candidates, key=lambda candidate: -candidate[0]):
        if to_cut > 0:
            cuts.append(cut)
            to_cut -= size
    return tuple(cuts)
