"""`checkrein chat`."""

import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..errors import CheckreinError
from ..reading import stdin_text
from ..stream import Stream
from ..terminal import inert
from .journals import journal_option
from .loading import load_for_running, parse_context
from .view import PAUSED, conclude, watch

_HELP = "/clear forgets the conversation, /exit or Ctrl-D leaves, Ctrl-C stops a turn, Alt-Enter adds a line."


def chat_with(file: Path, model: str | None, chat_id: str | None, context: str | None, journal: str | None) -> int:
    for_whom = parse_context(context)
    agent = load_for_running(file, model, journal)
    interactive, options = sys.stdin.isatty(), journal_option(agent._plan.journal)
    with agent:
        chat = agent.chat(id=chat_id, context=for_whom)
        if interactive:
            earlier = f", after {len(chat.history)} earlier messages" if chat.history else ""
            print(f"Chatting with {inert(agent.model)}{earlier}. {_HELP}", file=sys.stderr)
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
    if agent._plan.journal and (chat.history or chat.unfinished_run):
        given = [*(["--model", model] if model else []), *(["--context", context] if context else [])]
        again = shlex.join(["checkrein", "chat", str(file), "--id", chat.id, *given])
        print(inert(f"To go on: {again}{options}"), file=sys.stderr)
    return 0 if interactive and worst != PAUSED else worst


def _take_turn(stream: Stream[Any], options: str) -> int:
    """The exit code that this turn alone would give."""
    try:
        result = watch(stream)
    except KeyboardInterrupt:
        print("Stopped. The conversation is kept.", file=sys.stderr)
        return 0
    except CheckreinError as error:
        print(f"error: {inert(str(error))}", file=sys.stderr)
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
