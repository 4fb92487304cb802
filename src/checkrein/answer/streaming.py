"""How much of a text that is still arriving has passed a streaming guardrail, whatever comes next."""

import functools
import re
from typing import Any, Protocol

from .._base.options import compile_pattern

_PATTERN_PARTS = r"""(?xs)
    \\Q (?P<quoted> .*? ) (?: \\E | \Z )
  | (?P<syntax> \(\?P?<\w+> | \(\?[a-zA-Z-]*[:)] | [()|*+?] | \{ (?:0|[1-9][0-9]*) (?: , (?:0|[1-9][0-9]*)? )? \} )
  | \[ \^? \]? (?: \[:\^?[a-z]+:\] | \\. | [^\]] )* \]
  | \\[pPx]\{ [^}]* \} | \\[pP]. | \\x.. | \\[0-7]{1,3} | \\. | .
"""
_ALWAYS_SEARCHED = 256  # Characters.


class Scanner(Protocol):
    """Follows one reply for one guardrail."""

    passed: int
    """How many of the reply's characters may be shown."""

    def feed(self, piece: str) -> None: ...

    def end(self) -> None:
        """The reply is over."""


@functools.lru_cache(maxsize=256)
def unfinished_match(pattern: str) -> Any:
    """A pattern that finds the longest end of a text that is, or could still grow into, a match of this one.

    RE2 has no partial matching, so each character and assertion in the pattern is let match the end of the text too.
    """

    def or_the_end(part: re.Match[str]) -> str:
        if part["quoted"] is not None:
            return "".join(rf"(?:\x{{{ord(character):x}}}|\z)" for character in part["quoted"])
        return part["syntax"] or rf"(?:{part[0]}|\z)"

    return compile_pattern(rf"(?:{re.sub(_PATTERN_PARTS, or_the_end, pattern)})\z")


class PatternScanner:
    """Passes text up to where a match of a forbidden pattern begins, or may be beginning."""

    def __init__(self, pattern: str) -> None:
        self._whole: Any = compile_pattern(pattern)
        self._unfinished = unfinished_match(pattern)
        self.passed = 0
        self._before = ""
        """The last character that has passed, which decides where `^` and `\\b` match."""
        self._held: list[str] = []
        self._held_size = self._unsearched = 0
        self._is_broken = False

    def feed(self, piece: str) -> None:
        self._held.append(piece)
        self._held_size += len(piece)
        self._unsearched += len(piece)
        # A long stretch is searched again only once it has grown by a quarter, which keeps the cost linear.
        if self._held_size <= _ALWAYS_SEARCHED or self._unsearched * 5 >= self._held_size:
            self._search(is_over=False)

    def end(self) -> None:
        self._search(is_over=True)

    def _search(self, *, is_over: bool) -> None:
        if self._is_broken:
            return
        text, start = self._before + "".join(self._held), len(self._before)
        end = len(text) if is_over else self._unfinished.search(text, start).start()
        if (match := self._whole.search(text, start)) and match.start() < end:
            end, self._is_broken = match.start(), True
        self.passed += end - start
        self._before, self._held = text[:end][-1:], [text[end:]]
        self._held_size, self._unsearched = len(text) - end, 0


class LengthScanner:
    """Passes the first `max_words` words or `max_chars` characters."""

    def __init__(self, max_words: int | None, max_chars: int | None) -> None:
        self._words_left, self._max_chars = max_words, max_chars
        self._in_word = self._is_broken = False
        self.passed = 0

    def feed(self, piece: str) -> None:
        if self._is_broken or not piece:
            return
        size = len(piece)
        if self._words_left is not None:
            starts = [word.start() for word in re.finditer(r"\S+", piece) if word.start() or not self._in_word]
            if len(starts) > self._words_left:
                size, self._is_broken = starts[self._words_left], True
            self._words_left -= len(starts)
            self._in_word = not piece[-1].isspace()
        self.passed += size
        if self._max_chars is not None:
            self.passed = min(self.passed, self._max_chars)

    def end(self) -> None:
        """Nothing waits for the end."""
