"""The terminal: showing text from models and servers safely, and asking the person at it."""

import codecs
import json
import os
import re
import select
import sys
import threading
from typing import Any

from .threads import in_thread

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_INVISIBLE = re.compile(r"[\x7f-\x9f\u200b-\u200f\u2028-\u202e\u2060-\u2069\ufeff\U000e0000-\U000e007f]")
_NOT_ASCII = re.compile(r"[^\x00-\x7e]")

_terminal_in_use = threading.Lock()
_asked_before = threading.Event()


def inert(text: str) -> str:
    """The text with its control characters spelt out, so that none moves the cursor, sets the clipboard or reorders."""
    return _CONTROL.sub(lambda found: _spelt_out(ord(found[0])), text.replace("\r\n", "\n"))


def _spelt_out(code: int) -> str:
    return f"\\x{code:02x}" if code < 256 else f"\\u{code:04x}"


def inert_json(text: str) -> str:
    """The same JSON for stdout, with characters that would act or hide written as escapes.

    Unless stdout is UTF-8, so is all that is not ASCII: that reads the same in its encoding and in UTF-8.
    """
    is_utf_8 = codecs.lookup(getattr(sys.stdout, "encoding", None) or "utf-8").name == "utf-8"
    return _escaped(_INVISIBLE if is_utf_8 else _NOT_ASCII, text)


def shown_arguments(arguments: dict[str, Any]) -> str:
    return _escaped(_INVISIBLE, json.dumps(arguments, ensure_ascii=False))


def _escaped(characters: re.Pattern[str], text: str) -> str:
    return characters.sub(lambda found: json.dumps(found[0])[1:-1], text)


def has_terminal() -> bool:
    return bool(sys.stdin and sys.stderr and sys.stdin.isatty() and sys.stderr.isatty())


async def ask_at_terminal(question: str) -> str | None:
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
