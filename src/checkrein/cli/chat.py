"""`checkrein chat`."""

import sys
from collections.abc import Iterator
from pathlib import Path

from ..errors import CheckreinError
from ..terminal import inert
from .loading import load_agent
from .view import print_answer, watch

_HELP = "/clear forgets the conversation, /exit or Ctrl-D leaves, Ctrl-C stops a turn, Alt-Enter adds a line."


def chat_with(file: Path, model: str | None) -> int:
    agent = load_agent(file, model)
    interactive, all_ok = sys.stdin.isatty(), True
    with agent:
        chat = agent.chat()
        if interactive:
            print(f"Chatting with {inert(agent.model)}. {_HELP}", file=sys.stderr)
        for line in filter(None, map(str.strip, _typed_lines() if interactive else sys.stdin)):
            if line.lower() in ("/exit", "/quit"):
                break
            if line.lower() == "/clear":
                chat.clear_history()
            elif line.startswith("/") and line[1:].isalpha():
                print(_HELP, file=sys.stderr)
            else:
                try:
                    print_answer(result := watch(chat.stream(line)))
                    all_ok &= result.ok
                except KeyboardInterrupt:
                    print("Stopped. The conversation is kept.", file=sys.stderr)
                except CheckreinError as error:
                    print(f"error: {inert(str(error))}", file=sys.stderr)
                    all_ok = False
    return 0 if interactive or all_ok else 1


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
