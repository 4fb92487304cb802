"""`on_event` and `RunContext.progress`: who hears what, and in which order."""

import asyncio
import logging
import re
import threading

import pytest

from checkrein import (
    Agent,
    Mock,
    RunContext,
    RunFinished,
    SetupError,
    SubAgentEvent,
    TextDelta,
    ToolFinished,
    ToolProgress,
    ToolStarted,
    tool,
)
from checkrein._base import cancellation


def search(run: RunContext) -> str:
    run.progress(f"Searching for {run.context.get('customer')}")
    return "found"


SCRIPT = [Mock.call("search"), "It is here."]


def names(events):
    return [type(event).__name__ for event in events]


def progress_in(events):
    return [(it.run_id, it.call_id, it.name, it.text) for it in events if isinstance(it, ToolProgress)]


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("kind", ["sync", "async", "returns an awaitable"])
async def test_a_handler_hears_what_a_stream_gives(kind, saved, tmp_path):
    heard = []

    async def hear(event):
        await asyncio.sleep(0)
        heard.append(event)

    agent = Agent(Mock(SCRIPT), tools=[search], journal=tmp_path / "runs.db" if saved else None)
    result = await agent.run("Go.", on_event={"sync": heard.append, "async": hear}.get(kind, lambda it: hear(it)))
    assert names(heard) == names([event async for event in agent.stream("Go.")])
    assert [event for event in heard if hasattr(event, "at")] == result.events
    assert "".join(event.text for event in heard if isinstance(event, TextDelta)) == "It is here."
    assert "ToolStarted ToolProgress ToolFinished" in " ".join(names(heard))


async def test_overlapping_runs_are_heard_apart():
    by_customer, own = {number: [] for number in range(20)}, {number: [] for number in range(20)}
    agent = Agent(
        Mock(SCRIPT), tools=[search], on_event=lambda it, run: by_customer[run.context["customer"]].append(it)
    )
    await asyncio.gather(
        *(agent.run("Go.", run_id=f"r{it}", context={"customer": it}, on_event=own[it].append) for it in own)
    )
    assert by_customer == own
    for number, events in own.items():
        assert progress_in(events) == [(f"r{number}", "call_1", "search", f"Searching for {number}")]


def test_a_chat_and_a_resume_take_a_handler_from_blocking_code(tmp_path):
    agent = Agent(Mock(SCRIPT), tools=[tool(search, ask=True)], journal=tmp_path / "runs.db")
    sent, resumed, again = [], [], []
    paused = agent.chat().send_sync("Go.", on_event=sent.append)
    agent.approve_sync(paused.run_id)
    agent.resume_sync(paused.run_id, on_event=resumed.append)
    agent.run_sync("Go.", on_event=again.append)
    assert (names(sent)[-3:], names(again)) == (["CallWaiting", "RunEnded", "RunFinished"], names(sent))
    assert (names(resumed)[0], resumed[-1].result.output) == ("RunResumed", "It is here.")


async def test_a_handler_can_answer_a_pause_once_the_run_is_finished(tmp_path):
    async def approve(event):
        if isinstance(event, RunFinished):
            await agent.approve(event.result.run_id)

    agent = Agent(Mock(SCRIPT), tools=[tool(search, ask=True)], journal=tmp_path / "runs.db")
    await agent.run("Go.", run_id="r", on_event=approve)
    assert (await agent.resume("r")).ok


@pytest.mark.parametrize("error", [ValueError, asyncio.CancelledError, SystemExit])
async def test_a_handler_that_raises_is_logged_and_goes_on_hearing(error, caplog):
    heard = []

    async def broken(event):
        heard.append(event)
        raise error

    result = await Agent(Mock(SCRIPT), tools=[search], on_event=broken).run("Go.", run_id="r")
    assert (result.output, names(heard)[-1]) == ("It is here.", "RunFinished")
    assert [record.getMessage() for record in caplog.records if record.levelno == logging.ERROR] == [
        "on_event raised in the run r, which goes on.",
        f"on_event raised {len(heard)} times in the run r. Only the first is logged.",
    ]


async def test_a_handler_cannot_change_a_call():
    def mask(event):
        if isinstance(event, ToolStarted):
            event.arguments["items"].clear()

    def count(items: list) -> int:
        return len(items)

    result = await Agent(Mock([Mock.call("count", items=[1, 2]), "Two."]), tools=[count]).run("Go.", on_event=mask)
    assert [(it.arguments) for it in result.events if isinstance(it, ToolStarted)] == [{"items": [1, 2]}]


async def test_a_blocked_handler_holds_up_its_own_next_call_and_no_other_run():
    is_blocked, go_on, calls = threading.Event(), threading.Event(), []

    def slow(event):
        if isinstance(event, ToolStarted):
            is_blocked.set()
            go_on.wait()

    def note(run: RunContext) -> None:
        calls.append(run.run_id)

    agent = Agent(Mock([Mock.call("note"), "Done."]), tools=[note])
    held = asyncio.create_task(agent.run("Go.", run_id="held", on_event=slow))
    await asyncio.to_thread(is_blocked.wait)
    await agent.run("Go.", run_id="free")
    go_on.set()
    assert ((await held).ok, calls) == (True, ["free", "held"])


async def test_a_cancelled_run_is_heard_to_its_end():
    heard = []

    async def stop() -> None:
        task.cancel()
        await asyncio.Event().wait()

    agent = Agent(Mock([Mock.call("stop")]), tools=[tool(stop, idempotent=True)], on_event=heard.append)
    task = asyncio.create_task(agent.run("Go."))
    with pytest.raises(asyncio.CancelledError):
        await task
    assert heard[-1].result.status == "cancelled"


async def test_a_handler_that_hangs_does_not_outlast_the_limit_and_its_loss_is_logged(monkeypatch, caplog):
    monkeypatch.setattr(cancellation, "GRACE_SECONDS", 0.01)
    agent = Agent("mock", limits={"max_duration_secs": 0.05}, on_event=lambda event: asyncio.Event().wait())
    assert (await agent.run("Go.")).status == "duration_limit_reached"
    assert re.search(r"was stopped, and missed \d events", caplog.text)


async def test_a_handler_that_is_no_function_is_refused():
    with pytest.raises(SetupError, match="on_event is a function"):
        await Agent("mock").run("Go.", on_event=[])


async def test_a_sub_agents_handler_hears_its_text_and_its_parent_hears_only_its_progress():
    below, above = [], []
    clerk = Agent(Mock(SCRIPT), name="clerk", tools=[search], on_event=below.append)
    agent = Agent(Mock([Mock.call("clerk", prompt="Look."), "Over."]), tools=[clerk], on_event=above.append)
    streamed = [event async for event in agent.stream("Go.", run_id="r")]
    assert names(streamed) == names(above)
    assert progress_in(above) == progress_in(below) == [("r/call_1", "call_1", "search", "Searching for None")]
    texts = ["".join(it.text for it in events if isinstance(it, TextDelta)) for events in (below, above)]
    assert texts == ["It is here.", "Over."]


async def test_a_spawned_copy_is_heard_once():
    heard = []
    agent = Agent(Mock([Mock.call("spawn_agent", prompt="Part."), "A.", "B."]), tools=["spawn_agent"])
    result = await agent.replace(on_event=heard.append).run("Go.")
    assert [event for event in heard if hasattr(event, "at")] == result.events


async def test_progress_comes_up_from_a_run_that_a_blocking_tool_starts():
    def delegate() -> str:
        return Agent(Mock(SCRIPT), tools=[search]).run_sync("Look.", run_id="inner").output

    heard = []
    await Agent(Mock([Mock.call("delegate"), "Over."]), tools=[delegate]).run("Go.", on_event=heard.append)
    around = [it.innermost if isinstance(it, SubAgentEvent) else it for it in heard]
    assert "ToolStarted ToolProgress ToolFinished" in " ".join(names(around))
    assert progress_in(heard) == [("inner", "call_1", "search", "Searching for None")]


async def test_progress_is_redacted_never_saved_and_dropped_once_its_call_is_over(tmp_path):
    kept, heard = [], []

    async def log_in(run: RunContext) -> None:
        kept.append(run)
        kept[0].progress("Using hunter2-hunter2")

    script = [Mock.call("log_in"), Mock.call("log_in"), "In."]
    agent = Agent(Mock(script), tools=[log_in], secrets=["hunter2-hunter2"], journal=tmp_path / "runs.db")
    await agent.run("Go.", run_id="r", on_event=heard.append)
    assert progress_in(heard) == [("r", "call_1", "log_in", "Using [redacted]")]
    assert "ToolProgress" not in names(await agent.journal.events("r"))


async def test_progress_does_nothing_where_nobody_listens():
    assert search(RunContext(context={"customer": 7})) == "found"
    result = await Agent(Mock(SCRIPT), tools=[search]).run("Go.")
    assert [event.text for event in result.events if isinstance(event, ToolFinished)] == ["found"]
