"""OpenTelemetry spans."""

import asyncio

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from checkrein import Agent, Mock, ProviderError, RunContext, RunSuspended, tool
from tests.support.server import failure
from tests.support.wire import KEY, agent_on, says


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


def tree(spans):
    names = {span.context.span_id: span.name for span in spans}
    return {(span.name, names[span.parent.span_id]) for span in spans if span.parent}


async def test_a_tools_own_spans_sit_under_its_call_in_overlapping_runs(spans):
    tracer, all_in = trace.get_tracer("shop"), asyncio.Barrier(2)

    async def fetch(run: RunContext) -> None:
        await all_in.wait()
        tracer.start_span("http", attributes={"run": run.run_id}).end()

    def query(run: RunContext) -> None:
        tracer.start_span("sql", attributes={"run": run.run_id}).end()
        Agent("mock", name="inner").run_sync("Go.")

    agent = Agent(Mock([[Mock.call("fetch"), Mock.call("query")], "Done."]), name="clerk", tools=[fetch, query])
    await asyncio.gather(agent.run("Go.", run_id="a"), agent.run("Go.", run_id="b"))
    assert tree(spans()) == {
        ("http", "execute_tool fetch"),
        ("sql", "execute_tool query"),
        ("invoke_agent inner", "execute_tool query"),
        ("chat mock", "invoke_agent inner"),
        *((name, "invoke_agent clerk") for name in ("chat mock", "execute_tool fetch", "execute_tool query")),
    }
    roots = {span.context.trace_id: span.attributes for span in spans() if not span.parent}
    own = [span for span in spans() if "run" in span.attributes]
    assert [roots[it.context.trace_id]["checkrein.run.id"] for it in own] == [it.attributes["run"] for it in own]
    assert [root["gen_ai.agent.name"] for root in roots.values()] == ["clerk"] * 2
    assert not trace.get_current_span().is_recording()


@pytest.mark.parametrize("content", [False, True])
async def test_spans_carry_exceptions_with_no_secret_and_with_their_text_only_if_asked(content, spans, server):
    def pay() -> None:
        raise ValueError(f"private {KEY}")

    server.play(says("ollama", calls=[("a", "pay", {})]), failure(400, f"private {KEY}"))
    with pytest.raises(ProviderError):
        await agent_on(server, tools=[pay], trace_content=content).run("Go.")
    raised = {span.name: event.attributes for span in spans() for event in span.events if event.name == "exception"}
    assert {name: it["exception.type"].rpartition(".")[2] for name, it in raised.items()} == {
        "execute_tool pay": "ValueError",
        "invoke_agent": "ProviderError",
    }
    assert "in pay" in raised["execute_tool pay"]["exception.stacktrace"]
    assert raised["execute_tool pay"].get("exception.message") == ("private [redacted]" if content else None)
    exported = "".join(span.to_json() for span in spans())
    assert ("private" in exported, KEY in exported) == (content, False)


async def test_a_paused_and_a_suspended_run_end_their_spans_with_no_error(spans, sqlite_file):
    stopping = asyncio.Event()

    async def stop() -> None:
        stopping.set()

    agent = Agent(Mock([Mock.call("stop"), "Done."]), tools=[tool(stop, ask=True)], journal=sqlite_file)
    await agent.run("Go.", run_id="r")
    await agent.approve("r")
    with pytest.raises(RunSuspended):
        await agent.resume("r", suspend=stopping)
    roots = [(span.attributes["checkrein.status"], span.status.is_ok) for span in spans() if not span.parent]
    assert roots == [("paused", True), ("suspended", True)]


async def test_spans_name_the_model_and_the_agent_that_answered(spans, server):
    server.play(failure(503))
    billing = Agent("mock", name="billing")
    settings = {"fallbacks": [Mock([Mock.call("transfer_to_billing")])], "network": {"retries": 0}}
    assert (await agent_on(server, name="triage", handoffs=[billing], **settings).run("Go.")).ok
    chats = [(it.name, it.attributes["gen_ai.agent.name"]) for it in spans() if it.name.startswith("chat")]
    assert chats == [("chat m", "triage"), ("chat mock", "triage"), ("chat mock", "billing")]
    assert {("invoke_agent billing", "invoke_agent triage"), ("chat mock", "invoke_agent billing")} < tree(spans())
    assert spans()[-1].attributes["gen_ai.request.model"] == "mock"
