"""OpenTelemetry spans."""

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from checkrein import Agent, Mock
from tests.support.server import failure
from tests.support.wire import agent_on, says


@pytest.fixture
def spans(monkeypatch):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)  # `set_tracer_provider` cannot be undone
    return exporter.get_finished_spans


@pytest.mark.parametrize("content", [False, True])
async def test_a_run_becomes_a_tree_of_spans_with_content_only_if_asked(content, spans, server):
    server.play(
        failure(500, "private", retry_after=0),
        says("gemini", calls=[("a", "agent", {"prompt": "private"})]),
        says("gemini", "private"),
    )
    with trace.get_tracer("test").start_as_current_span("request"):
        await agent_on(server, "gemini/m", tools=[Agent(Mock(["private"]))], trace_content=content).run("private")
    names = {span.context.span_id: span.name for span in spans()}
    assert [(span.name, names[span.parent.span_id]) for span in spans() if span.parent] == [
        *[("chat m", "invoke_agent")] * 2,
        ("chat mock", "invoke_agent"),
        ("invoke_agent", "execute_tool agent"),
        ("execute_tool agent", "invoke_agent"),
        ("chat m", "invoke_agent"),
        ("invoke_agent", "request"),
    ]
    failed, answered = (span.attributes for span in spans()[:2])
    assert (failed["error.type"], answered["gen_ai.provider.name"], answered["gen_ai.usage.input_tokens"]) == (
        "transient",
        "gcp.gemini",
        20,
    )
    assert ("private" in "".join(span.to_json() for span in spans())) == content
