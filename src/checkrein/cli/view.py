"""Shows a run: progress on stderr, as plain lines or live on a terminal, and the answer on stdout."""

import logging
import sys
import time
from collections.abc import Iterator
from typing import Any

from .. import events as e
from ..events import Event
from ..result import Result
from ..run.waits import Wait, command
from ..stream import Stream
from ..terminal import inert, inert_json, shown_arguments
from ..threads import run_blocking

PAUSED = 3
_LONGEST_LINE = 160

_log = logging.getLogger("checkrein")


class PlainView:
    """One line for each thing that happens."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._holds_answers = self._asked_model = False

    def show(self, event: Event) -> None:
        if isinstance(event, e.RunStarted):
            self._holds_answers = event.holds_answers
        elif isinstance(event, e.RunResumed):
            self._holds_answers = True  # Its start was not seen, so it may be one that does.
        if isinstance(event, e.Recorded):
            depth, inner = unwrapped(event)
            for text, style in self._lines(inner, nested=depth > 0):
                self.line("  " * depth + text, style)

    def _lines(self, event: e.Recorded, *, nested: bool) -> Iterator[tuple[str, str]]:
        match event:
            case e.ModelResponded() if not nested:
                if event.thinking:
                    yield f"thinking: {brief(event.thinking)}", "dim italic"
                if event.finish == "tool_calls" and event.text.strip() and not self._holds_answers:
                    yield event.text.strip(), ""
            case e.ToolStarted():
                yield f"→ {event.name} {brief(shown_arguments(event.arguments))}", "cyan"
            case e.ToolFinished():
                mark, style = ("✓", "green") if event.outcome == "ok" else ("✗", "red")
                media = "".join(f" [{one.mime_type}]" for one in event.media)
                yield f"{mark} {brief(event.name)}: {brief(event.text)}{media}", style
            case e.RequestRetried() if event.kind != "overflow":
                yield f"↻ {brief(event.reason)} (trying again in {event.delay:.1f} s)", "yellow"
            case e.ContextShrunk():
                yield f"↻ The conversation was too long; tool results shrunk: {len(event.cuts)}", "yellow"
            case e.EndpointObserved() if not event.allowed and self._asked_model:
                yield f"✗ {event.server} is withheld: {brief(event.decision)}", "red"
            case e.ToolWithheld():
                yield f"✗ {event.name} is withheld. {event.reason}", "red"
            case e.ModelRequested():
                self._asked_model = True  # A denial before this ends the run, whose reason says it all.
            case e.GuardrailPassed():
                yield f"✓ guardrail {event.id}", "green"
            case e.GuardrailFailed():
                yield f"✗ guardrail {event.id}: {brief(event.message)}", "red"
            case e.AnswerRejected():
                why = "" if event.cause == "guardrail" else f" {brief(event.feedback)}"
                yield f"↻ The answer goes back to the model.{why}", "yellow"

    def line(self, text: str, style: str) -> None:
        print(inert(text), file=sys.stderr)

    def close(self, result: Result[Any] | None, *, saved: bool) -> None:
        if result and (result.turns or result.status != "failed"):
            spent = tally(result.turns, result.usage.total_tokens, result.cost_usd, time.monotonic() - self._began)
            self.line(f"{result.status.replace('_', ' ')} · {spent}{f' · run {result.run_id}' if saved else ''}", "dim")


class _LogLines(logging.Handler):
    """Shows warnings and errors, such as a tool's traceback, as lines of the view."""

    def __init__(self, view: PlainView) -> None:
        super().__init__(logging.WARNING)
        self._view = view

    def emit(self, record: logging.LogRecord) -> None:
        if record.name == _log.name:  # The logger below this one carries the model's own `log` calls.
            self._view.line(self.format(record), "red")


def unwrapped(event: e.Recorded) -> tuple[int, e.Recorded]:
    """How many sub-agents down an event happened, and what happened there."""
    depth = 0
    while isinstance(event, e.SubAgentEvent):
        depth, event = depth + 1, event.event
    return depth, event


def dollars(cost_usd: float | None) -> str:
    return "no price" if cost_usd is None else f"${cost_usd:.4f}"


def tally(turns: int, tokens: int, cost_usd: float | None, seconds: float) -> str:
    return f"{turns} turn{'' if turns == 1 else 's'} · {tokens:,} tokens · {dollars(cost_usd)} · {seconds:.1f} s"


def brief(text: str) -> str:
    """The start of the text, on one line."""
    start = " ".join(text[: _LONGEST_LINE * 4].split())
    return start if len(start) <= _LONGEST_LINE and len(text) <= _LONGEST_LINE * 4 else f"{start[:_LONGEST_LINE]}…"


def watch(stream: Stream[Any], *, saved: bool = False) -> Result[Any]:
    """Run the stream to its end. Ctrl-C cancels the run and is raised again."""
    view = PlainView()
    if sys.stderr.isatty():
        from .live import LiveView  # Rich is slow to load, and pipes need none of it.

        view = LiveView()

    async def follow() -> None:
        async with stream:
            async for event in stream:
                view.show(event)

    handler = _LogLines(view)
    if not _log.handlers:  # Otherwise the log is shown already.
        _log.addHandler(handler)
    try:
        run_blocking(follow())
    finally:
        _log.removeHandler(handler)
        view.close(stream.result, saved=saved)
    assert stream.result
    return stream.result


def describe_waits(waits: list[Wait], run_id: str, options: str, resume_options: str = "") -> str:
    """What is waiting, with the exact commands that answer it."""
    lines = []
    for wait in waits:
        if wait.kind == "question":
            lines.append(f"The agent asks: {wait.message}")
        elif wait.kind == "answer":
            lines += [wait.message, f"Read the answer with: {command('show', options, run_id)}"]
        else:
            lines += [wait.message, f"  {wait.name} {shown_arguments(wait.arguments)}"]
        lines += ["Answer with one of:", *(f"  {command}" for command in wait.commands(run_id, options))]
    return "\n".join([*lines, f"Then: {command('resume', options + resume_options, run_id)}"])


def conclude(result: Result[Any], options: str, resume_options: str = "", *, with_answer: bool = True) -> int:
    """Print what the run waits for, or else its answer. Gives the exit code."""
    if result.status == "paused":
        print(inert(describe_waits(result.waiting_for, result.run_id, options, resume_options)), file=sys.stderr)
        return PAUSED
    if with_answer:
        print_answer(result)
    return 0 if result.ok else 1


def print_answer(result: Result[Any]) -> None:
    """Only an ok answer reaches stdout, so that a script cannot take a fragment for one."""
    if result.ok:
        # A typed answer must still be JSON afterwards.
        print(inert(result.text if isinstance(result.output, str) else inert_json(result.text)), flush=True)
        if result.reason:
            print(inert(result.reason), file=sys.stderr)
    else:
        fragment = result.text if result.status in ("truncated", "refused") else ""
        print(inert(f"{fragment}\n{result.reason}".strip()), file=sys.stderr)
