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
_REAL_CLOSER = re.compile(r"""(?<![ `'"(])</think>(?![`.,)])|</think>(?=\n)""")
_MOST_LEADING_SPACE = 64


def may_hold_thinking(text: str, tags: Tags) -> bool:
    return _CLOSER in text or text.lstrip().startswith(tuple(tags))


class TagSplitter:
    """Takes a reply's text in pieces, and passes it on as thinking and text. Only a tag at the start counts.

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
        self._step(text)

    def close(self, *, unfinished_thought: bool = False) -> None:
        """Pass on what is still held. Text that may be reasoning is the answer, unless `unfinished_thought`."""
        text = "".join(self._undecided) + self._tail
        self._undecided, self._tail = [], ""
        thought, closed, rest = text.partition(_CLOSER)
        quoted = _OPENER in thought or thought.count("```") % 2 or not _REAL_CLOSER.match(text, len(thought))
        if self._may_be_open and closed and not quoted:
            self._end_thinking(thought, rest)
        elif text:
            self._emit("thinking" if self._closer or (self._may_be_open and unfinished_thought) else "text", text)

    def _at_start(self, text: str) -> None:
        start = text.lstrip()
        if opener := next((tag for tag in self._tags if start.startswith(tag)), None):
            self._closer, self._step, self._may_be_open = self._tags[opener], self._in_thinking, False
            self._in_thinking(start.removeprefix(opener))
        elif len(text) < _MOST_LEADING_SPACE and any(tag.startswith(start) for tag in self._tags):
            self._tail = text
        else:
            self._step = self._maybe_thinking if self._may_be_open else self._in_answer
            self._step(text)

    def _maybe_thinking(self, text: str) -> None:
        # A closing tag is judged by the character after it, so the tail is as long as the tag.
        self._undecided.append(text[: -len(_CLOSER)])
        self._tail = text[-len(_CLOSER) :]
        if _CLOSER in text[:-1]:
            self._step = self._in_answer
            self.close()

    def _in_thinking(self, text: str) -> None:
        thought, closed, rest = text.partition(self._closer)
        if closed:
            self._end_thinking(thought, rest)
            return
        start = text.rfind(self._closer[0])
        if start >= 0 and self._closer.startswith(text[start:]):
            text, self._tail = text[:start], text[start:]
        if text:
            self._emit("thinking", text)

    def _end_thinking(self, thought: str, rest: str) -> None:
        if thought:
            self._emit("thinking", thought)
        self._closer, self._step = "", self._after_thinking
        self._after_thinking(rest)

    def _after_thinking(self, text: str) -> None:
        if text := text.lstrip():
            self._step = self._in_answer
            self._in_answer(text)

    def _in_answer(self, text: str) -> None:
        self.settled = True
        self._emit("text", text)
