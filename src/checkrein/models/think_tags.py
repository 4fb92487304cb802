"""Separates the reasoning that a model writes between tags, such as `<think>`, from its answer."""

import re
from collections.abc import Callable, Mapping
from typing import Literal

Tags = Mapping[str, str]
"""Each opening tag, and the tag that closes it."""
Opened = Literal["never", "maybe", "likely"]
"""Whether the model's chat template writes the opening tag into the prompt."""

_OPENER, _CLOSER = "<think>", "</think>"
THINK: Tags = {_OPENER: _CLOSER}
EVERY_TAG: Tags = {**THINK, "<thinking>": "</thinking>", "<thought>": "</thought>", "[THINK]": "[/THINK]"}
# A sentence about the tag quotes it, or has it after a space and goes on with the line.
_REAL_CLOSER = (
    r"""(?<![ `'"(])</think>(?![`.,)])|</think>(?=\n)"""
    r"""|(?<=[`'"])</think>(?![`'".,)]| [a-z])|(?<=[.!?] )</think>(?![`.,)]| [a-z])"""
)
_MARKS = re.compile(f"```|{_OPENER}|{_REAL_CLOSER}")
_LOOK_AHEAD = 2  # A closing tag is judged by this many characters after it.
_MOST_LEADING_SPACE = 64


def may_hold_thinking(text: str, tags: Tags) -> bool:
    return _CLOSER in text or text.lstrip().startswith(tuple(tags))


def _end_of_thought(text: str, *, is_whole: bool) -> int | None:
    """The place of the tag that closes unopened reasoning. One in a code block counts if the block never ends."""
    in_fence, fenced = False, None
    for mark in _MARKS.finditer(text):
        if mark[0] == _OPENER:
            return None
        if mark[0] == "```":
            in_fence = not in_fence
        elif not in_fence:
            return mark.start() if is_whole or mark.end() + _LOOK_AHEAD <= len(text) else None
        elif fenced is None:
            fenced = mark.start()
    return fenced if in_fence and is_whole else None


class TagSplitter:
    """Takes a reply's text in pieces, and passes it on as thinking and text. Only tags before the answer count.

    With `may_be_open`, the chat template may have written the opening tag, so text is held until that is clear.
    """

    def __init__(
        self, tags: Tags, emit: Callable[[Literal["text", "thinking"], str], None], *, may_be_open: bool
    ) -> None:
        self._tags = tags
        self._emit = emit
        self._may_be_open = may_be_open
        self._step = self._at_start
        self._closer = ""
        self._tail = ""
        """The end of the last piece, where it may be the start of a tag."""
        self._undecided: list[str] = []
        self.settled = False
        """True once the answer has begun, so that later pieces need not come through here."""

    def feed(self, piece: str) -> None:
        text, self._tail = self._tail + piece, ""
        while text:  # A step returns what it leaves to the next one.
            text = self._step(text)

    def close(self, *, unfinished_thought: bool = False) -> None:
        """Pass on what is still held. Text that may be reasoning is the answer, unless `unfinished_thought`."""
        text = "".join(self._undecided) + self._tail
        self._undecided, self._tail = [], ""
        if self._may_be_open and (end := _end_of_thought(text, is_whole=True)) is not None:
            self.feed(self._end_thinking(text[:end], text[end + len(_CLOSER) :]))
            self.close()
        elif text:
            self._emit("thinking" if self._closer or (self._may_be_open and unfinished_thought) else "text", text)

    def _at_start(self, text: str) -> str:
        start = text.lstrip()
        if opener := next((tag for tag in self._tags if start.startswith(tag)), None):
            self._closer, self._step, self._may_be_open = self._tags[opener], self._in_thinking, False
            return start.removeprefix(opener)
        if len(text) < _MOST_LEADING_SPACE and any(tag.startswith(start) for tag in self._tags):
            self._tail = text
            return ""
        self._step = self._maybe_thinking if self._may_be_open else self._in_answer
        return text

    def _maybe_thinking(self, text: str) -> str:
        if _CLOSER not in text[:-_LOOK_AHEAD]:
            held = len(_CLOSER) + _LOOK_AHEAD
            self._undecided.append(text[:-held])
            self._tail = text[-held:]
            return ""
        text, self._undecided = "".join(self._undecided) + text, []
        if (end := _end_of_thought(text, is_whole=False)) is not None:
            return self._end_thinking(text[:end], text[end + len(_CLOSER) :])
        self._step = self._until_the_end  # The reasoning may only have mentioned the tag.
        return text

    def _until_the_end(self, text: str) -> str:
        self._undecided.append(text)
        return ""

    def _in_thinking(self, text: str) -> str:
        thought, closed, rest = text.partition(self._closer)
        if closed:
            return self._end_thinking(thought, rest)
        start = text.rfind(self._closer[0])
        if start >= 0 and self._closer.startswith(text[start:]):
            text, self._tail = text[:start], text[start:]
        if text:
            self._emit("thinking", text)
        return ""

    def _end_thinking(self, thought: str, rest: str) -> str:
        if thought:
            self._emit("thinking", thought)
        self._closer, self._step, self._may_be_open = "", self._after_thinking, False
        return rest

    def _after_thinking(self, text: str) -> str:
        if text := text.lstrip():
            self._step = self._at_start  # Another block may follow.
        return text

    def _in_answer(self, text: str) -> str:
        self.settled = True
        self._emit("text", text)
        return ""
