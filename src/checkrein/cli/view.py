"""Shows a run: progress on stderr, as plain lines or live on a terminal, and the answer on stdout."""

import sys
import time
from typing import Any

from ..events import Event, ModelResponded, RequestRetried, ToolFinished, ToolStarted
from ..result import Result
from ..stream import Stream
from ..terminal import inert, shown_arguments
from ..threads import run_blocking

_LONGEST_LINE = 160


class PlainView:
    """One line for each thing that happens."""

    def __init__(self) -> None:
        self._began = time.monotonic()

    def show(self, event: Event) -> None:
        match event:
            case ModelResponded():
                if event.thinking:
                    self.line(f"thinking: {brief(event.thinking)}", "dim italic")
                if event.finish == "tool_calls" and event.text.strip():
                    self.line(event.text.strip(), "")
            case ToolStarted():
                self.line(f"→ {event.name} {brief(shown_arguments(event.arguments))}", "cyan")
            case ToolFinished():
                mark, style = ("✓", "green") if event.outcome == "ok" else ("✗", "red")
                media = "".join(f" [{one.mime_type}]" for one in event.media)
                self.line(f"{mark} {brief(event.name)}: {brief(event.text)}{media}", style)
            case RequestRetried():
                self.line(f"↻ {brief(event.reason)} (trying again in {event.delay:.1f} s)", "yellow")

    def line(self, text: str, style: str) -> None:
        print(inert(text), file=sys.stderr)

    def close(self, result: Result[Any] | None) -> None:
        if result and (result.turns or result.status != "failed"):
            spent = tally(result.turns, result.usage.total_tokens, result.cost_usd, time.monotonic() - self._began)
            self.line(f"{result.status.replace('_', ' ')} · {spent}", "dim")


def tally(turns: int, tokens: int, cost_usd: float | None, seconds: float) -> str:
    cost = "no price" if cost_usd is None else f"${cost_usd:.4f}"
    return f"{turns} turn{'' if turns == 1 else 's'} · {tokens:,} tokens · {cost} · {seconds:.1f} s"


def brief(text: str) -> str:
    """The start of the text, on one line."""
    start = " ".join(text[: _LONGEST_LINE * 4].split())
    return start if len(start) <= _LONGEST_LINE and len(text) <= _LONGEST_LINE * 4 else f"{start[:_LONGEST_LINE]}…"


def watch(stream: Stream[Any]) -> Result[Any]:
    """Run the stream to its end. Ctrl-C cancels the run and is raised again."""
    view = PlainView()
    if sys.stderr.isatty():
        from .live import LiveView  # Rich is slow to load, and pipes need none of it.

        view = LiveView()

    async def follow() -> None:
        async with stream:
            async for event in stream:
                view.show(event)

    try:
        run_blocking(follow())
    finally:
        view.close(stream.result)
    assert stream.result
    return stream.result


def print_answer(result: Result[Any]) -> None:
    """Only an ok answer reaches stdout, so that a script cannot take a fragment for one."""
    if result.ok:
        print(inert(result.text), flush=True)
    else:
        fragment = result.text if result.status in ("truncated", "refused") else ""
        print(inert(f"{fragment}\n{result.reason}".strip()), file=sys.stderr)
