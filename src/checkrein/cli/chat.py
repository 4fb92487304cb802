"""`checkrein chat`."""

import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._base.errors import CheckreinError
from .._base.files import stdin_text
from .._base.text import escape_controls
from ..stream import Stream
from .journals import journal_option
from .loading import journal_of, load_for_running, parse_context
from .view import PAUSED, conclude
from .watch import watch

_HELP = "/clear forgets the conversation, /exit or Ctrl-D leaves, Ctrl-C stops a turn, Alt-Enter adds a line."


def chat_with(file: Path, model: str | None, chat_id: str | None, context: str | None, journal: str | None) -> int:
    for_whom = parse_context(context)
    agent = load_for_running(file, model, journal)
    interactive, options = sys.stdin.isatty(), journal_option(journal_of(agent))
    with agent:
        chat = agent.chat(id=chat_id, context=for_whom)
        if interactive:
            earlier = f", after {len(chat.history)} earlier messages" if chat.history else ""
            print(f"Chatting with {escape_controls(agent.model)}{earlier}. {_HELP}", file=sys.stderr)
        worst = _take_turn(chat.resume_stream(), options) if chat.unfinished_run else 0
        typed = _typed_lines() if interactive else iter(lambda: stdin_text(sys.stdin.buffer.readline), "")
        lines = filter(None, map(str.strip, typed))
        while worst != PAUSED and (line := next(lines, "/exit")).lower() not in ("/exit", "/quit"):
            if line.lower() == "/clear":
                chat.clear_history()
            elif line.startswith("/") and line[1:].isalpha():
                print(_HELP, file=sys.stderr)
            else:
                worst = max(worst, _take_turn(chat.stream(line), options))
    if journal_of(agent) and (chat.history or chat.unfinished_run):
        given = [*(["--model", model] if model else []), *(["--context", context] if context else [])]
        again = shlex.join(["checkrein", "chat", str(file), "--id", chat.id, *given])
        print(escape_controls(f"To go on: {again}{options}"), file=sys.stderr)
    return 0 if interactive and worst != PAUSED else worst


def _take_turn(stream: Stream[Any], options: str) -> int:
    """The exit code that this turn alone would give."""
    try:
        result = watch(stream)
    except KeyboardInterrupt:
        print("Stopped. The conversation is kept.", file=sys.stderr)
        return 0
    except CheckreinError as error:
        print(f"error: {escape_controls(str(error))}", file=sys.stderr)
        return 1
    return conclude(result, options)


def _typed_lines() -> Iterator[str]:
    from prompt_toolkit import PromptSession
    from prompt_toolkit.key_binding import KeyBindings
    from prompt_toolkit.output import create_output

    keys = KeyBindings()
    keys.add("escape", "enter")(lambda event: event.current_buffer.newline())
    session = PromptSession[str]("> ", key_bindings=keys, output=create_output(sys.stderr))
    while True:
        try:
            yield session.prompt()
        except KeyboardInterrupt:
            continue
        except EOFError:
            return
