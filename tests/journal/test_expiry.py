"""Waits that expire into a denial."""

import asyncio
import time

import pytest

from checkrein import Agent, ApprovalDecided, ChatBusy, Length, Mock, SetupError, tool

REPEAT = lambda request: request.messages[-1].text  # noqa: E731
ADD = Mock.call("add", a=1, b=2)
HOUR = 3600


@pytest.fixture
def later(monkeypatch):
    """Moves the clock on."""

    def move(seconds):
        monkeypatch.setattr(time, "time", lambda before=time.time: before() + seconds)

    return move


async def test_an_approval_in_time_holds_and_a_late_one_is_refused(add, journal, later, tmp_path):
    child = Agent(Mock([[ADD, Mock.call("add", a=3, b=4)], REPEAT]), name="child", tools=[tool(add, ask=True)])
    script = Mock([Mock.call("child", prompt="Go."), REPEAT])
    agent = Agent(script, tools=[child], journal=journal, approval_timeout=HOUR)
    first, second = (await agent.run("Go.", run_id="r")).waiting_for
    later(HOUR / 2)
    assert (await agent.resume("r")).waiting_for == [first, second]
    await agent.approve("r", first.call)
    later(HOUR)
    assert [(it.deadline, it.expired) for it in await agent.journal.waiting()] == [(second.deadline, True)]
    with pytest.raises(SetupError, match=r"expired at .* can no longer be approved"):
        await agent.approve("r", second.call)
    result = await agent.resume("r")
    assert ("request expired" in result.output, add.calls) == (True, [(1, 2)])
    await agent.journal.export("r", tmp_path / "r.json")
    assert (await agent.replay(tmp_path / "r.json")).output == result.output


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"guardrails": Length(max_words=1, on_failure="escalate")}, "Nobody approved the answer in time."),
        ({"input_guardrails": Length(max_words=1, on_failure="escalate")}, "Nobody approved the prompt in time."),
        ({"tools": ["prompt"]}, "The person did not answer."),
    ],
)
async def test_answers_prompts_and_questions_expire_too(settings, words, sqlite_file, later):
    script = [Mock.call("prompt", message="Colour?"), REPEAT] if "tools" in settings else ["Two words."]
    agent = Agent(Mock(script), journal=sqlite_file, approval_timeout=HOUR, **settings)
    assert (await agent.run("Go on.", run_id="r")).status == "paused"
    later(2 * HOUR)
    result = await agent.resume("r")
    assert words in (result.reason or result.output)


async def test_an_expired_pause_frees_its_chat_but_an_approved_call_is_not_dropped(add, sqlite_file, later):
    script = Mock([lambda request: ADD if request.messages[-1].text == "Add." else "Hello."] * 4)
    agent = Agent(script, tools=[tool(add, ask=True)], journal=sqlite_file, approval_timeout=HOUR)
    ignored, approved = agent.chat(), agent.chat()
    await asyncio.gather(ignored.send("Add.", run_id="ignored"), approved.send("Add.", run_id="approved"))
    await agent.approve("approved")
    with pytest.raises(ChatBusy):
        await ignored.send("Hi.")
    later(2 * HOUR)
    assert ((await ignored.send("Hi.")).output, add.calls) == ("Hello.", [])
    assert [it.expired for it in await agent.journal.events("ignored") if isinstance(it, ApprovalDecided)] == [True]
    with pytest.raises(ChatBusy):
        await approved.send("Hi.")
    assert ((await approved.resume()).ok, add.calls) == (True, [(1, 2)])


async def test_an_unknown_outcome_never_expires(sqlite_file, later):
    async def pay() -> None:
        running.cancel()
        await asyncio.sleep(0)
        running.cancel()
        await asyncio.Event().wait()

    agent = Agent(Mock([Mock.call("pay"), REPEAT]), tools=[pay], journal=sqlite_file, approval_timeout=HOUR)
    await asyncio.wait([running := asyncio.create_task(agent.run("Go.", run_id="r"))])
    await agent.resume("r")
    later(2 * HOUR)
    assert [(it.kind, it.deadline) for it in (await agent.resume("r")).waiting_for] == [("unknown", None)]
    await agent.resolve("r", outcome="happened", result="Paid.", by="auditor")
    assert (await agent.journal.events("r"))[-1].by == "auditor"


async def test_a_live_question_expires(add):
    async def never(_):
        await asyncio.Event().wait()

    script = Mock([[ADD, Mock.call("prompt", message="Colour?")], REPEAT])
    tools = [tool(add, ask=True), "prompt"]
    result = await Agent(script, tools=tools, on_approval=never, on_prompt=never, approval_timeout=0.02).run("Go.")
    assert ("request expired" in result.output, "did not answer" in result.output, add.calls) == (True, True, [])
