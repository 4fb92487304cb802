"""Streams, and stopping a run at any point."""

import asyncio
import contextlib
from functools import partial

import anyio
import pytest

from checkrein import Agent, Mock, ProviderError, RunFinished, TextDelta, ToolFinished, ToolStarted
from tests.support.server import Reply
from tests.support.wire import DIALECTS, agent_on, begins, calls_in, results_in, says

ADD = Mock.call("add", a=1, b=2)


async def settle():
    await asyncio.sleep(0.05)


async def test_a_stream_gives_every_step_in_order(add):
    events = [event async for event in Agent(Mock([ADD, "It is"]), tools=[add]).stream("Add.")]
    assert [type(event).__name__ for event in events] == [
        *("RunStarted", "ModelRequested", "ModelResponded", "ToolStarted", "ToolFinished"),
        *("ModelRequested", "TextDelta", "TextDelta", "ModelResponded", "RunEnded", "RunFinished"),
    ]
    assert events[-1].result.events == [event for event in events[:-1] if not isinstance(event, TextDelta)]


async def test_a_stream_makes_no_progress_unread(add):
    mock = Mock([ADD, "3"])
    progress = []
    async with Agent(mock, tools=[add]).stream("Add.") as stream:
        for _ in range(7):
            await settle()
            progress.append((len(mock.requests), len(add.calls)))
            await anext(stream)
    assert progress == [(0, 0), (0, 0), (0, 0), (1, 0), (1, 0), (1, 1), (1, 1)]


async def test_cancelling_on_tool_started_stops_the_call(add):
    stream = Agent(Mock([ADD, "3"]), tools=[add]).stream("Add.")
    async for event in stream:
        if isinstance(event, ToolStarted):
            stream.cancel()
    assert isinstance(event, RunFinished)
    assert (event.result.status, add.calls) == ("cancelled", [])
    assert event.result.messages[-1]["content"][0]["outcome"] == "not_run"


async def test_a_stream_cancelled_before_it_starts_still_has_a_result():
    stream = Agent("mock").stream("Go.")
    await stream.cancel()
    assert stream.result.status == "cancelled"


async def test_a_stream_that_fails_gives_its_events_and_then_raises():
    seen = []
    with pytest.raises(ProviderError):  # noqa: PT012
        async for event in Agent(Mock([Mock.error(400)])).stream("Go."):
            seen.append(type(event).__name__)
    assert seen[-2:] == ["RequestFailed", "RunEnded"]


async def test_breaking_out_of_a_stream_ends_the_run_and_frees_the_chat(server):
    server.play(Reply(begins("ollama", "Half"), stall=True), says("ollama", "Hi."))
    chat = agent_on(server).chat()
    async for event in chat.stream("Go."):
        if isinstance(event, TextDelta):
            break
    assert (await chat.send("Again.")).output == "Hi."
    assert asyncio.all_tasks() == {asyncio.current_task()}


@pytest.mark.parametrize("provider", DIALECTS)
async def test_cancelling_during_a_slow_tool_keeps_the_finished_result_and_reruns_nothing(provider, server, add):
    began = []

    async def slow() -> None:
        began.append(True)
        await asyncio.Event().wait()

    both = says(provider, calls=[("a", "slow", {}), ("b", "add", {"a": 1, "b": 2})])
    server.play(both, says(provider, calls=[("c", "slow", {})]), says(provider, "Done."))
    agent = agent_on(server, provider, tools=[slow, add])
    chat = agent.chat()
    sending = asyncio.create_task(chat.send("Go."))
    while not add.calls:
        await settle()
    await settle()
    sending.cancel()
    with pytest.raises(asyncio.CancelledError):
        await sending
    await agent.chat(chat.history).send("What happened?")
    (_, interrupted), (_, kept) = results_in(server.bodies[1])
    assert "outcome is unknown" in interrupted
    assert (kept, add.calls, began) == ("3", [(1, 2)], [True])


@pytest.mark.parametrize("provider", DIALECTS)
@pytest.mark.parametrize("events_read", range(13))
async def test_cancelling_at_any_event_leaves_a_history_that_the_next_send_can_use(provider, events_read, server, add):
    calls = [("a", "add", {"a": 1, "b": 2}), ("b", "add", {"a": 3, "b": 4})]
    server.play(says(provider, "Hm.", calls), says(provider, "Done."))
    chat = agent_on(server, provider, tools=[add]).chat()
    async with chat.stream("Go.") as stream:
        seen = [await anext(stream) for _ in range(events_read)]
    server.play(says(provider, "Yes."))
    assert (await chat.send("Still there?")).ok
    body = server.bodies[-1]
    assert [call_id for call_id, _ in results_in(body)] == [call_id for call_id, _, _ in calls_in(body)]
    assert {event.text for event in seen if isinstance(event, ToolFinished)} <= {text for _, text in results_in(body)}


async def test_cancelling_the_reader_records_cancelled_and_raises(server):
    server.play(Reply(begins("anthropic", "Half"), stall=True))
    stream = agent_on(server, "anthropic").stream("Go.")
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(None) as deadline:
            async for event in stream:
                if isinstance(event, TextDelta):
                    deadline.reschedule(0)
    assert (deadline.expired(), stream.result.status, stream.result.usage.input_tokens) == (True, "cancelled", 20)


class Refund:
    """A side effect in two writes, with a wait between them that the test ends."""

    def __init__(self):
        self.writes, self.begun, self.may_go_on = [], asyncio.Event(), asyncio.Event()

    async def refund(self) -> str:
        self.writes.append("debit")
        self.begun.set()
        await self.may_go_on.wait()
        self.writes.append("credit")
        return "Refunded."

    def agent(self, *, delegated=False, **settings):
        agent = Agent(Mock([Mock.call("refund"), "Done."]), tools=[self.refund], name="clerk", **settings)
        return Agent(Mock([Mock.call("clerk", prompt="Go."), "Done."]), tools=[agent]) if delegated else agent


async def read_all(stream):
    async with stream:
        async for _ in stream:
            pass


@pytest.mark.parametrize("delegated", [False, True])
@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("cancellations", [1, 2])
async def test_a_cancelled_call_may_finish_unless_it_is_cancelled_again(
    cancellations, streamed, delegated, monkeypatch
):
    monkeypatch.setattr("checkrein._base.cancellation.GRACE_SECONDS", 999)
    agent = (refund := Refund()).agent(delegated=delegated)
    task = asyncio.create_task(read_all(agent.stream("Go.")) if streamed else agent.run("Go."))
    await refund.begun.wait()
    for _ in range(cancellations):
        task.cancel()
        await settle()
    refund.may_go_on.set()
    with pytest.raises(asyncio.CancelledError):
        await task
    await settle()
    assert refund.writes == ["debit", "credit"][: 3 - cancellations]


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_closed_browser_lets_the_call_finish_and_be_saved(streamed, journal):
    """Starlette cancels through anyio, which repeats the cancellation at every await."""
    agent = (refund := Refund()).agent(journal=journal)
    async with anyio.create_task_group() as request:
        handler = (
            partial(read_all, agent.stream("Go.", run_id="r")) if streamed else partial(agent.run, "Go.", run_id="r")
        )
        request.start_soon(handler)
        await refund.begun.wait()
        asyncio.get_running_loop().call_later(0.1, refund.may_go_on.set)
        request.cancel_scope.cancel()
    assert refund.writes == ["debit", "credit"]
    assert ((await agent.resume("r")).output, refund.writes) == ("Done.", ["debit", "credit"])


@pytest.mark.parametrize("ending", ["second cancel", "grace is over", "time limit"])
async def test_a_call_that_does_not_finish_is_interrupted_and_unknown(ending, monkeypatch):
    monkeypatch.setattr("checkrein._base.cancellation.GRACE_SECONDS", 0.05 if ending == "grace is over" else 999)
    limits = {"max_duration_secs": 0.5} if ending == "time limit" else {}
    stream = (refund := Refund()).agent(limits=limits).stream("Go.")
    reading = asyncio.create_task(read_all(stream))
    await refund.begun.wait()
    for _ in range({"second cancel": 2, "grace is over": 1}.get(ending, 0)):
        stream.cancel()
    await reading
    assert (refund.writes, stream.result.messages[-1]["content"][0]["outcome"]) == (["debit"], "unknown")
