"""`on_event` and input guardrails on a real worker."""

import asyncio

import pytest

from checkrein import Agent, Mock, Regex, TextDelta
from checkrein.temporal import TemporalAgent, serve

pytestmark = pytest.mark.cluster


async def test_a_worker_waits_on_an_escalated_prompt_and_calls_on_event_itself(temporal, postgres):
    heard, rule = [], Regex("refund", negate=True, on_failure="escalate")
    agent = Agent(Mock(["It is due."]), name="desk", input_guardrails=rule, journal=postgres.new_database())
    worker = asyncio.create_task(serve([agent.replace(on_event=heard.append)], temporal, task_queue="events"))
    try:
        remote = TemporalAgent(agent, temporal, task_queue="events")
        assert [wait.kind for wait in (await remote.run("A refund.", run_id="r")).waiting_for] == ["prompt"]
        await remote.approve("r")
        assert (await remote.resume("r")).output == "It is due."
    finally:
        worker.cancel()
        await asyncio.gather(worker, return_exceptions=True)
    assert [event.text for event in heard if isinstance(event, TextDelta)] == ["It", " is", " due."]
