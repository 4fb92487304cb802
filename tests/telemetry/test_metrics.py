"""OpenTelemetry metrics."""

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from checkrein import Agent, Mock, MockTurn, Usage
from tests.support.server import failure
from tests.support.wire import agent_on

TOKENS, SECONDS = "gen_ai.client.token.usage", "gen_ai.client.operation.duration"


@pytest.fixture
def points(monkeypatch):
    """Gives the data points of a metric. No tracer provider is set."""
    reader = InMemoryMetricReader()
    monkeypatch.setattr("opentelemetry.metrics._internal._METER_PROVIDER", MeterProvider([reader]))

    def of(name):
        (scope,) = [
            it for it in reader.get_metrics_data().resource_metrics[0].scope_metrics if it.scope.name == "checkrein"
        ]
        return next(metric.data.data_points for metric in scope.metrics if metric.name == name)

    return of


async def test_each_request_is_measured_once_and_a_replay_is_not(points, sqlite_file, tmp_path):
    helper = Agent(Mock([MockTurn("Helped.", usage=Usage(30, 3))]), name="helper")
    asking = MockTurn(calls=[Mock.call("helper", prompt="Go.")], usage=Usage(100, 10))
    script = [Mock.error(429), asking, MockTurn("Done.", usage=Usage(200, 20))]
    agent = Agent(Mock(script), name="clerk", tools=[helper], journal=sqlite_file)
    await agent.journal.export((await agent.run("Go.")).run_id, tmp_path / "run.json")
    await agent.replay(tmp_path / "run.json")
    assert {
        (it.attributes["gen_ai.agent.name"], it.attributes["gen_ai.token.type"]): it.sum for it in points(TOKENS)
    } == {
        ("clerk", "input"): 300,
        ("clerk", "output"): 30,
        ("helper", "input"): 30,
        ("helper", "output"): 3,
    }
    assert [(it.attributes.get("error.type"), it.count) for it in points(SECONDS)] == [
        ("transient", 1),
        (None, 2),
        (None, 1),
    ]
    assert (points(TOKENS)[0].explicit_bounds[-1], points(SECONDS)[0].explicit_bounds[-1]) == (67_108_864, 81.92)


async def test_tokens_count_for_the_fallback_that_answered(points, server):
    server.play(failure(503))
    await agent_on(server, fallbacks=["mock"], network={"retries": 0}).run("Go.")
    assert [it.attributes["gen_ai.provider.name"] for it in points(SECONDS)] == ["openai-compatible", "mock"]
    assert {it.attributes["gen_ai.request.model"] for it in points(TOKENS)} == {"mock"}
