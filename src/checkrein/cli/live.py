"""The view on a terminal: text and thinking as they arrive, running calls, tokens and cost."""

import time
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from ..events import (
    Event,
    ModelResponded,
    RequestFailed,
    RunStarted,
    TextDelta,
    ThinkingDelta,
    ToolFinished,
    ToolStarted,
)
from ..result import Result
from ..terminal import inert
from .view import PlainView, tally

_THINKING_LINES = 4


class LiveView(PlainView):
    """Deltas are only collected; a timer draws the end of them, so a frame costs the same however long the text."""

    def __init__(self) -> None:
        super().__init__()
        self._console = Console(stderr=True, highlight=False)
        self._text: list[str] = []
        self._thinking: list[str] = []
        self._running: dict[str, str] = {}
        self._model, self._turns, self._tokens = "", 0, 0
        self._cost: float | None = 0
        self._spinner = Spinner("dots", style="cyan")
        self._live = Live(
            console=self._console,
            get_renderable=self._frame,
            transient=True,
            refresh_per_second=12,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._live.start()

    def show(self, event: Event) -> None:
        if isinstance(event, TextDelta | ThinkingDelta):
            (self._text if isinstance(event, TextDelta) else self._thinking).append(event.text)
            return
        match event:
            case RunStarted():
                self._model = event.model
            case ModelResponded() | RequestFailed():
                self._text, self._thinking = [], []
                self._turns += isinstance(event, ModelResponded)
                self._tokens += event.usage.total_tokens
                self._cost = None if event.cost_usd is None else (self._cost or 0) + event.cost_usd
            case ToolStarted():
                self._running[event.call_id] = event.name
            case ToolFinished():
                self._running.pop(event.call_id, None)
        super().show(event)

    def line(self, text: str, style: str) -> None:
        self._console.print(Text(inert(text), style), soft_wrap=True)

    def close(self, result: Result[Any] | None) -> None:
        self._live.stop()
        super().close(result)

    def _frame(self) -> RenderableType:
        doing = ", ".join(list(self._running.values())) or self._model
        spent = tally(self._turns, self._tokens, self._cost, time.monotonic() - self._began)
        self._spinner.update(text=Text(inert(f"{doing} · {spent}"), "dim"))
        text_lines = max(1, self._console.height - _THINKING_LINES - 3)
        return Group(
            *self._tail(self._thinking, _THINKING_LINES, "dim italic"),
            *self._tail(self._text, text_lines, ""),
            self._spinner,
        )

    def _tail(self, pieces: list[str], lines: int, style: str) -> list[Text]:
        room = lines * self._console.width
        end = "\n".join("".join(pieces[-room:])[-room:].split("\n")[-lines:])
        return list(Text(inert(end), style).wrap(self._console, self._console.width))[-lines:] if end else []
