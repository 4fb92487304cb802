"""OpenTelemetry spans, in the GenAI conventions, made from a run's events."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from ..types import events as e
from ..types.messages import Message, Text, ToolCall

if TYPE_CHECKING:
    from opentelemetry.trace import Span

_PROVIDER_NAMES = {"gemini": "gcp.gemini", "mistral": "mistral_ai", "xai": "x_ai"}


def is_traced() -> bool:
    """Whether the program has set a tracer provider. If it has not, OpenTelemetry is not even imported."""
    trace = sys.modules.get("opentelemetry.trace")
    provider = getattr(trace, "get_tracer_provider", None)
    return provider is not None and type(provider()).__name__ not in ("ProxyTracerProvider", "NoOpTracerProvider")


class Spans:
    """The spans of one run, from when it starts or resumes until it ends."""

    def __init__(self, started: e.RunStarted, *, content: bool, parent: Span | None = None) -> None:
        self.has_content = content
        provider, _, model = started.model.partition("/")
        self._model = {
            "gen_ai.provider.name": _PROVIDER_NAMES.get(provider, provider),
            "gen_ai.request.model": model or provider,
        }
        about = {"checkrein.run.id": started.run_id, "gen_ai.conversation.id": started.chat or started.run_id}
        self.span = _start("invoke_agent", "", parent, self._model | about)
        self._add_content(self.span, "gen_ai.input.messages", _messages([started.prompt]))
        self._request: Span | None = None
        self.calls: dict[str, Span] = {}

    def see(self, event: e.Recorded) -> None:
        match event:
            case e.ModelRequested():
                self._request = _start(
                    "chat", self._model["gen_ai.request.model"], self.span, self._model, is_client=True
                )
            case e.ModelResponded() | e.RequestFailed() if self._request:
                self._end_request(self._request, event)
            case e.ToolStarted():
                about = {"gen_ai.tool.name": event.name, "gen_ai.tool.call.id": event.call_id}
                span = self.calls[event.call_id] = _start("execute_tool", event.name, self.span, about)
                self._add_content(span, "gen_ai.tool.call.arguments", event.arguments)
            case e.ToolFinished() if finished := self.calls.pop(event.call_id, None):
                self._add_content(finished, "gen_ai.tool.call.result", event.text[: event.cut_at])
                _end(finished, None if event.outcome == "ok" else event.outcome)
            case e.ToolNotSent() if unsent := self.calls.pop(event.call_id, None):
                _end(unsent, "not_run")
            case e.GuardrailPassed() | e.GuardrailFailed():
                self.span.add_event("guardrail", {"id": event.id, "passed": isinstance(event, e.GuardrailPassed)})
            case e.RunEnded():
                fine = event.status in e.OK_STATUSES or event.status == "paused"
                for span in self.calls.values():
                    _end(span, None if fine else "interrupted")
                self.span.set_attribute("checkrein.status", event.status)
                _end(self.span, None if fine else event.status)

    def _end_request(self, span: Span, event: e.ModelResponded | e.RequestFailed) -> None:
        span.set_attribute("gen_ai.usage.input_tokens", event.usage.input_tokens)
        span.set_attribute("gen_ai.usage.output_tokens", event.usage.output_tokens)
        span.set_attribute("gen_ai.usage.cache_read.input_tokens", event.usage.cached_input_tokens)
        if event.cost_usd is not None:
            span.set_attribute("checkrein.cost_usd", event.cost_usd)
        if isinstance(event, e.ModelResponded):
            span.set_attribute("gen_ai.response.finish_reasons", [event.finish])
            (said,) = _messages([event.message])
            self._add_content(span, "gen_ai.output.messages", [said | {"finish_reason": event.finish}])
        _end(span, None if isinstance(event, e.ModelResponded) else getattr(event, "kind", "failed"))
        self._request = None

    def _add_content(self, span: Span, name: str, value: Any) -> None:
        if self.has_content:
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


def _start(
    operation: str, target: str, parent: Span | None, attributes: dict[str, str], *, is_client: bool = False
) -> Span:
    from opentelemetry import trace

    return trace.get_tracer("checkrein").start_span(
        f"{operation} {target}".strip(),
        trace.set_span_in_context(parent) if parent else None,
        trace.SpanKind.CLIENT if is_client else trace.SpanKind.INTERNAL,
        {"gen_ai.operation.name": operation, **attributes},
    )


def _end(span: Span, error: str | None) -> None:
    from opentelemetry.trace import StatusCode

    if error:
        span.set_attribute("error.type", error)
        span.set_status(StatusCode.ERROR)
    span.end()
