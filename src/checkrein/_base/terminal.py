"""Asks the person at the terminal."""

import os
import select
import sys
import threading
from typing import TYPE_CHECKING

from .concurrency import in_thread
from .text import escape_controls, shown_arguments

if TYPE_CHECKING:
    from ..types.events import ApprovalRequested, QuestionAsked

_terminal_in_use = threading.Lock()
_asked_before = threading.Event()


def has_terminal() -> bool:
    return bool(sys.stdin and sys.stderr and sys.stdin.isatty() and sys.stderr.isatty())


async def approve_at_terminal(request: ApprovalRequested) -> bool:
    """An `on_approval` handler."""
    question = f"{request.reason}\n  {request.name} {shown_arguments(request.arguments)}\nAllow it? [y/N] "
    return (await _read_line(question) or "").strip().lower() in ("y", "yes")


async def answer_at_terminal(question: QuestionAsked) -> str | None:
    """An `on_prompt` handler."""
    default = f" [{question.default}]" if question.default else ""
    who = "" if question.server else "The agent asks: "
    return await _read_line(escape_controls(f"{who}{question.message}{default}\n> "))


async def _read_line(question: str) -> str | None:
    """The line that the person types; None at the end of input."""
    abandoned = threading.Event()

    def ask() -> str | None:
        with _terminal_in_use:
            if _asked_before.is_set() and sys.platform != "win32":
                import termios

                termios.tcflush(sys.stdin, termios.TCIFLUSH)  # A "y" typed twice must not approve the next call too.
            _asked_before.set()
            if not abandoned.is_set():
                print(question, end="", file=sys.stderr, flush=True)
            # Polled, so that a question that was abandoned does not swallow the next thing typed.
            while not abandoned.is_set():
                if sys.platform == "win32" or select.select([sys.stdin], [], [], 0.05)[0]:
                    typed = os.read(sys.stdin.fileno(), 65536)
                    return typed.decode(sys.stdin.encoding, "replace").rstrip("\r\n") if typed else None
        return None

    try:
        return await in_thread(ask)
    finally:
        abandoned.set()
