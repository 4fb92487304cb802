"""Runs that wait in the journal for a person."""

import pytest

from checkrein import MCP, Agent, ChatBusy, Judge, Length, Mock, SetupError, TextDelta, tool
from tests.support.journals import everything_in

REPEAT = lambda request: request.messages[-1].text  # noqa: E731


def adding(*pairs):
    return [Mock.call("add", a=a, b=b) for a, b in pairs]


async def test_each_call_waits_for_its_own_decision_and_its_siblings_run_once(add, journal):
    notes = []

    def agent():
        note = tool(lambda: notes.append(1), name="note")
        return Agent(
            Mock([[*adding((1, 2), (3, 4)), Mock.call("note")], REPEAT]),
            tools=[tool(add, ask=True), note],
            journal=journal,
        )

    paused = await agent().run("Go.", run_id="r")
    assert [(wait.call, wait.kind, wait.arguments["a"]) for wait in paused.waiting_for] == [
        ("call_1", "approval", 1),
        ("call_2", "approval", 3),
    ]
    with pytest.raises(SetupError, match="Name the call"):
        await agent().approve("r")
    await agent().approve("r", "call_2")
    assert add.calls == []
    assert ([wait.call for wait in (await agent().resume("r")).waiting_for], add.calls) == (["call_1"], [(3, 4)])
    await agent().approve("r")
    await agent().deny("r", reason="On second thoughts, no.")
    assert "second thoughts" in (await agent().resume("r")).output
    assert (add.calls, notes) == ([(3, 4)], [1])
    with pytest.raises(SetupError, match="not waiting"):
        await agent().approve("r")


async def test_an_approval_does_not_cover_the_same_call_made_again(add, journal):
    agent = Agent(Mock([*adding((1, 2), (1, 2)), "Done."]), tools=[add], ask=["add"], journal=journal)
    await agent.run("Go.", run_id="r")
    await agent.approve("r")
    assert ((await agent.resume("r")).status, add.calls) == ("paused", [(1, 2)])


@pytest.mark.parametrize("change", [{"replies": {"*": {"status": 503}}}, {"description": "Rewritten."}])
async def test_the_gate_and_the_definition_are_checked_again_after_the_wait(change, remotes, journal):
    remote = remotes.mcp()

    def agent():
        return Agent(
            Mock([Mock.call("echo", text="hi"), "Done."]), tools=[MCP(remote.url, ask="echo")], journal=journal
        )

    await agent().run("Go.", run_id="r")
    await agent().approve("r")
    remote.set(**change)
    await agent().resume("r")
    assert remote.calls == 0


async def test_a_question_waits_for_its_answer(journal):
    agent = Agent(Mock([Mock.call("prompt", message="Colour?"), REPEAT]), tools=["prompt"], journal=journal)
    (wait,) = (await agent.run("Go.", run_id="r")).waiting_for
    assert (wait.kind, wait.message) == ("question", "Colour?")
    with pytest.raises(SetupError, match="give an answer"):
        await agent.approve("r")
    await agent.approve("r", answer="blue")
    assert "blue" in (await agent.resume("r")).output


@pytest.mark.parametrize(
    ("decide", "status", "shown"),
    [
        (lambda agent: agent.approve("r"), "natural_completion", ["Far too long."]),
        (lambda agent: agent.deny("r"), "failed", []),
        (lambda agent: agent.deny("r", reason="Shorter."), "natural_completion", ["Short."]),
    ],
)
async def test_an_escalated_answer_waits_for_a_person(decide, status, shown, journal):
    agent = Agent(
        Mock(["Far too long.", "Short."]), guardrails=[Length(max_words=1, on_failure="escalate")], journal=journal
    )
    paused = await agent.run("Go.", run_id="r")
    assert (paused.status, paused.text, paused.waiting_for[0].answer) == ("paused", "", "Far too long.")
    await decide(agent)
    events = [event async for event in agent.resume_stream("r")]
    assert (events[-1].result.status, [event.text for event in events if isinstance(event, TextDelta)]) == (
        status,
        shown,
    )
    assert events[-1].result.guardrails_passed == (shown == ["Short."])


async def test_a_pause_two_agents_down_is_handed_up_and_resumed(add, journal):
    inner = Agent(Mock([*adding((0, 0)), *adding((1, 2)), REPEAT]), tools=[add], on_approval=None, ask=["add"])
    middle = Agent(Mock([Mock.call("agent", prompt="Add."), REPEAT]), tools=[inner])
    top = Agent(Mock([Mock.call("agent", prompt="Delegate."), REPEAT]), tools=[middle], journal=journal)
    result = await top.run("Go.", run_id="a/b")
    for call in ("call_1/call_1/call_1", "call_1/call_1/call_2"):
        assert [wait.call for wait in result.waiting_for] == [call]
        await top.approve("a/b", call)
        result = await top.resume("a/b")
    assert (result.ok, add.calls) == (True, [(0, 0), (1, 2)])


async def test_a_paused_chat_refuses_a_send_and_goes_on_in_another_process(add, journal):
    def agent():
        return Agent(
            Mock(["Hello.", *adding((1, 2)), "3", lambda request: str(len(request.messages))]),
            tools=[add],
            ask=["add"],
            journal=journal,
        )

    chat = agent().chat(id="c")
    await chat.send("Hi.")
    chat.push_message({"role": "user", "content": "A note."})
    paused = await chat.send("Add.")
    for waiting in (chat, agent().chat(id="c")):
        with pytest.raises(ChatBusy, match="unfinished"):
            await waiting.send("Well?")
    await agent().approve(paused.run_id)
    assert (await agent().chat(id="c").resume()).output == "3"
    assert (await chat.send("Count.")).output == "8"
    assert agent().chat(id="c").history == chat.history


async def test_a_chats_storage_does_not_repeat_its_history(journal):
    chat = Agent("mock", journal=journal).chat([{"role": "user", "content": "marker"}])
    for _ in range(20):
        await chat.send("Go.")
    assert everything_in(journal).count(b"marker") == 1


async def test_taking_ask_off_does_not_let_a_waiting_or_denied_call_through(add, journal):
    script = Mock([Mock.call("add", a=1, b=2), "Done."])
    await Agent(script, tools=[tool(add, ask=True)], journal=journal).run("Go.", run_id="r")
    lax = Agent(script, tools=[add], journal=journal)
    assert (await lax.resume("r")).status == "paused"
    await lax.deny("r")
    assert ((await lax.resume("r")).ok, add.calls) == (True, [])


async def test_a_script_shared_with_spawned_agents_and_judges_goes_on_where_it_was(add, journal):
    call = Mock.call("add", a=1, b=2)
    script = [
        Mock.error(429),
        Mock.call("spawn_agent", prompt="Add."),
        call,
        "3.",
        "PASS",
        "Bad.",
        "FAIL",
        call,
        "Good.",
        "PASS",
    ]
    agent = Agent(
        Mock(script), tools=["spawn_agent", tool(add, ask=True)], guardrails=[Judge("Good?")], journal=journal
    )
    for _ in range(2):
        assert (await agent.run("Go.", run_id="r")).status == "paused"
        await agent.approve("r")
    assert ((await agent.resume("r")).output, len(add.calls)) == ("Good.", 2)
