"""OpenTelemetry spans, in the GenAI conventions, made from a run's events."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import msgspec
lazy from opentelemetry import trace

from .._base.concurrency import setting
from .._base.errors import RunSuspended
from .._base.secrets import Secrets
from ..types import events as e
from ..types.messages import Message, Text, ToolCall
from .conventions import agent_attributes, error_type, model_attributes

_recording: ContextVar[Callable[[BaseException], None] | None] = ContextVar("recording", default=None)


def record_tool_exception(error: BaseException) -> None:
    """Put an exception on the span of the call that is being made, if the run is traced."""
    if record := _recording.get():
        record(error)


class Spans:
    """The spans of one run. Its `invoke_agent` span sits under whatever span is current when it starts or resumes."""

    def __init__(self, started: e.RunStarted, agent: str | None, secrets: Secrets, *, has_content: bool) -> None:
        self._secrets, self._has_content = secrets, has_content
        self._run = {"checkrein.run.id": started.run_id, "gen_ai.conversation.id": started.chat or started.run_id}
        self._agent = agent_attributes(agent)
        self._root = _start("invoke_agent", agent, None, model_attributes(started.model) | self._run | self._agent)
        self._add_content(self._root, "gen_ai.input.messages", _messages([started.prompt]))
        self._answering = self._root
        """The span of the agent that has the conversation: the root, until a handoff."""
        self._request: trace.Span | None = None
        self._calls: dict[str, trace.Span] = {}
        self._status = "interrupted"

    @contextmanager
    def running(self) -> Iterator[None]:
        """Around the run's steps. However they stop, every span is ended."""
        try:
            with _current(self._root):
                yield
        except RunSuspended:
            self._status = "suspended"
            raise
        except Exception as error:
            self._record_exception(self._root, error)
            raise
        finally:
            is_fine = self._status in (*e.OK_STATUSES, "paused", "suspended")
            for span in filter(None, [self._request, *self._calls.values()]):
                _end(span, None if is_fine else "interrupted")
            for span in dict.fromkeys([self._answering, self._root]):
                span.set_attribute("checkrein.status", self._status)
                _end(span, None if is_fine else self._status)

    @contextmanager
    def calling(self, call_id: str) -> Iterator[None]:
        """Make a call's span the current one. A blocking tool's thread gets a copy of the context."""
        span = self._calls[call_id]
        with _current(span), setting(_recording, partial(self._record_exception, span)):
            yield

    def see(self, event: e.Recorded, model: str) -> None:
        """Start or end the span that the event belongs to."""
        match event:
            case e.ModelRequested():
                self._answering.set_attributes(asked := model_attributes(model))
                self._request = _start("chat", asked["gen_ai.request.model"], self._answering, asked | self._agent)
            case e.ModelResponded() | e.RequestFailed() if self._request:
                self._end_request(self._request, event)
            case e.FailedOver():
                self._answering.add_event("failover", model_attributes(event.model))
            case e.HandedOff():
                if self._answering is not self._root:
                    self._answering.end()
                self._agent = agent_attributes(event.agent)
                self._answering = _start("invoke_agent", event.agent, self._root, self._run | self._agent)
            case e.ToolStarted():
                about = {"gen_ai.tool.name": event.name, "gen_ai.tool.call.id": event.call_id} | self._agent
                span = self._calls[event.call_id] = _start("execute_tool", event.name, self._answering, about)
                self._add_content(span, "gen_ai.tool.call.arguments", event.arguments)
            case e.ToolFinished() if finished := self._calls.pop(event.call_id, None):
                self._add_content(finished, "gen_ai.tool.call.result", event.text[: event.cut_at])
                _end(finished, None if event.outcome == "ok" else event.outcome)
            case e.ToolNotSent() if unsent := self._calls.pop(event.call_id, None):
                _end(unsent, "not_run")
            case e.GuardrailPassed() | e.GuardrailFailed():
                self._answering.add_event("guardrail", {"id": event.id, "passed": isinstance(event, e.GuardrailPassed)})
            case e.RunEnded():
                self._status = event.status

    def _end_request(self, span: trace.Span, event: e.ModelResponded | e.RequestFailed) -> None:
        span.set_attribute("gen_ai.usage.input_tokens", event.usage.input_tokens)
        span.set_attribute("gen_ai.usage.output_tokens", event.usage.output_tokens)
        span.set_attribute("gen_ai.usage.cache_read.input_tokens", event.usage.cached_input_tokens)
        if event.cost_usd is not None:
            span.set_attribute("checkrein.cost_usd", event.cost_usd)
        if isinstance(event, e.ModelResponded):
            span.set_attribute("gen_ai.response.finish_reasons", [event.finish])
            (said,) = _messages([event.message])
            self._add_content(span, "gen_ai.output.messages", [said | {"finish_reason": event.finish}])
        else:
            self._add_content(span, "checkrein.reason", event.reason)
        _end(span, error_type(event))
        self._request = None

    def _record_exception(self, span: trace.Span, error: BaseException) -> None:
        """OpenTelemetry's own `record_exception` would keep the text, which may hold a secret or a customer's data."""
        kind = type(error)
        name = f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
        if self._has_content:
            told = {"message": str(error), "stacktrace": "".join(traceback.format_exception(error))}
        else:
            frames = [
                f'  File "{frame.f_code.co_filename}", line {line}, in {frame.f_code.co_name}'
                for frame, line in traceback.walk_tb(error.__traceback__)
            ]
            told = {"stacktrace": "\n".join(["Traceback (most recent call last):", *frames, name])}
        redacted = {f"exception.{part}": self._secrets.redact(text) for part, text in told.items()}
        span.add_event("exception", {"exception.type": name, **redacted})

    def _add_content(self, span: trace.Span, name: str, value: Any) -> None:
        if self._has_content:
            span.set_attribute(name, value if isinstance(value, str) else msgspec.json.encode(value).decode())


def _messages(messages: Sequence[Message]) -> list[dict[str, Any]]:
    def parts(message: Message) -> list[dict[str, Any]]:
        return [
            {"type": "text", "content": part.text}
            if isinstance(part, Text)
            else {"type": "tool_call", "id": part.id, "name": part.name, "arguments": part.arguments}
            for part in message.content
            if isinstance(part, Text | ToolCall)
        ]

    return [{"role": message.role, "parts": parts(message)} for message in messages]


def _start(operation: str, target: str | None, parent: trace.Span | None, attributes: dict[str, str]) -> trace.Span:
    return trace.get_tracer("checkrein").start_span(
        f"{operation} {target}" if target else operation,
        trace.set_span_in_context(parent) if parent else None,
        trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL,
        {"gen_ai.operation.name": operation, **attributes},
    )


def _current(span: trace.Span) -> AbstractContextManager[object]:
    return trace.use_span(span, record_exception=False, set_status_on_exception=False)


def _end(span: trace.Span, error: str | None) -> None:
    if error:
        span.set_attribute("error.type", error)
        span.set_status(trace.StatusCode.ERROR)
    span.end()
