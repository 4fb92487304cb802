"""Lets a reply's text out as far as all of the streaming guardrails have passed it."""

import asyncio
import re
from collections.abc import Callable

from .._base.text import well_formed
from ..answer.guardrails import AnyGuardrail, Check, Length, Regex
from ..answer.streaming import LengthScanner, PatternScanner, Scanner
from ..tools.context import RunContext
from ..tools.nesting import Scope
from .guardrails import call_check

_UP_TO_THE_LAST_SENTENCE_END = r"(?s).*(?:\n|[。！？]|[.!?](?=\s))"  # noqa: RUF001
_GROWTH = 8  # A function is asked again once the text has grown by one part in this many, so the cost is linear.


class GuardedText:
    """Follows one reply."""

    def __init__(self, run: RunContext, rules: tuple[AnyGuardrail, ...], show: Callable[[str], None]) -> None:
        self._show = show
        self._scanners = [self._scanner(run, rule) for rule in rules]
        self._held: list[str] = []
        self._shown = 0

    def _scanner(self, run: RunContext, rule: AnyGuardrail) -> Scanner:
        if isinstance(rule, Regex):
            return PatternScanner(rule.pattern)
        if isinstance(rule, Length):
            return LengthScanner(rule.max_words, rule.max_chars)
        assert isinstance(rule, Check)
        return _FunctionScanner(run, rule, self._release)

    def feed(self, piece: str) -> None:
        self._held.append(piece := well_formed(piece))
        for scanner in self._scanners:
            scanner.feed(piece)
        self._release()

    def end(self, *, is_answer: bool) -> str:
        """Gives what is still held. The end of an answer waits for the verdict, but text beside a call gets none."""
        for scanner in self._scanners:
            scanner.end()
        if not is_answer:
            self._release()
        self.close()
        return "".join(self._held)

    def close(self) -> None:
        """Let nothing more out."""
        for scanner in self._scanners:
            if isinstance(scanner, _FunctionScanner):
                scanner.end()
        self._scanners = []

    def _release(self) -> None:
        if (more := min([scanner.passed for scanner in self._scanners], default=0) - self._shown) > 0:
            held = "".join(self._held)
            self._held, self._shown = [held[more:]], self._shown + more
            self._show(held[:more])


class _FunctionScanner:
    """Asks a `Check` about all the whole sentences so far. It works in a task, so the reply never waits for it."""

    def __init__(self, run: RunContext, rule: Check, on_pass: Callable[[], None]) -> None:
        self._run, self._rule, self._on_pass = run, rule, on_pass
        self._find_sentences = re.compile(_UP_TO_THE_LAST_SENTENCE_END).match
        self._pieces: list[str] = []
        self._size = self._in_sentences = self._asked = self.passed = 0
        self._task: asyncio.Task[None] | None = None

    def feed(self, piece: str) -> None:
        before = self._pieces[-1][-1:] if self._pieces else ""
        if found := self._find_sentences(before + piece):
            self._in_sentences = self._size - len(before) + found.end()
        self._pieces.append(piece)
        self._size += len(piece)
        if self._is_due and not self._task:
            self._task = asyncio.create_task(self._ask())

    @property
    def _is_due(self) -> bool:
        return self._in_sentences > self._asked + self._asked // _GROWTH

    async def _ask(self) -> None:
        async with Scope(self._run):
            while self._is_due:
                self._asked = self._in_sentences
                if await call_check(self._rule, "".join(self._pieces)[: self._asked], "answer") is not None:
                    return  # The task is kept, so no other starts, and the rest waits for the verdict.
                self.passed = self._asked
                self._on_pass()
            self._task = None

    def end(self) -> None:
        if self._task:
            self._task.cancel()
