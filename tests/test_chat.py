"""Conversations, and their histories as plain data."""

import asyncio
import json

import pytest

from checkrein import Agent, ChatBusy, Media, Mock, MockTurn, ProviderError, SetupError
from tests.support.server import failure
from tests.support.wire import PROVIDERS, agent_on, results_in, says


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_each_send_carries_the_system_prompt_and_the_history_and_counts_its_own_tokens(provider, server):
    server.play(says(provider, "Paris."), says(provider, "Berlin."))
    chat = agent_on(server, provider, system="Be brief.", max_turns=1).chat()
    await chat.send("France?")
    result = await chat.send("And Germany?")
    assert all(words in json.dumps(server.bodies[1]) for words in ("Be brief.", "France?", "Paris.", "And Germany?"))
    assert (result.output, result.turns, result.usage.total_tokens) == ("Berlin.", 1, 25)
    assert (len(chat.history), chat.turn_count) == (4, 2)


def test_history_can_be_added_to_and_cleared():
    mock = Mock(["Berlin."])
    chat = Agent(mock).chat()
    chat.add_to_history("France?", "Paris.")
    chat.push_message({"role": "user", "content": "Think of Europe."})
    assert (len(chat.history), chat.turn_count) == (3, 1)
    chat.history.clear()
    chat.send_sync("Germany?")
    assert [message.text for message in mock.requests[0].messages] == [
        "France?",
        "Paris.",
        "Think of Europe.",
        "Germany?",
    ]
    chat.clear_history()
    assert (chat.history, chat.turn_count) == ([], 0)


async def test_a_history_with_media_survives_json():
    agent = Agent("mock")
    chat = agent.chat()
    await chat.send(["Look.", Media(bytes(range(256)), "image/png")])
    assert {message["version"] for message in chat.history} == {1}
    assert agent.chat(history=json.loads(json.dumps(chat.history))).history == chat.history


async def test_a_call_left_open_in_a_saved_history_is_closed_and_not_run(server, add):
    call = {"type": "tool_call", "id": "x", "name": "add", "arguments": {"a": 1, "b": 2}}
    server.play(says("ollama", "Unsure."))
    saved = [{"role": "user", "content": "Add."}, {"role": "assistant", "content": [call]}]
    await agent_on(server, tools=[add]).chat(saved).send("Well?")
    assert "outcome is unknown" in results_in(server.bodies[0])[0][1]
    assert add.calls == []


@pytest.mark.parametrize(
    ("history", "words"),
    [
        ([{"version": 2, "role": "user", "content": "Hi."}], "format version 2"),
        ([{"role": "system", "content": "Hi."}], "system="),
        ([{"role": "user", "content": "Hi."}, {"role": "robot", "content": "Hi."}], "Message 2 .*robot"),
        ([{"role": "assistant", "content": "", "tool_calls": []}], "unknown field `tool_calls`"),
        ([{"role": "tool", "content": "3"}], "cannot hold a Text"),
        (
            [{"role": "tool", "content": [{"type": "tool_result", "call_id": "x", "name": "f", "text": ""}]}],
            "no such call",
        ),
        ('[{"role": "user"}]', "list of messages"),
        (["Hi."], "must be a mapping"),
        (
            [{"role": "assistant", "content": [{"type": "text", "text": "", "opaque": {"summary_of": 3}}]}],
            "summary in the history is not valid",
        ),
    ],
)
def test_a_history_that_is_not_one_is_refused(history, words):
    with pytest.raises(SetupError, match=words):
        Agent("mock").chat(history)


async def test_a_send_during_another_is_refused():
    chat = Agent(Mock([MockTurn("Slow.", delay=0.1)])).chat()
    first = asyncio.create_task(chat.send("One."))
    await asyncio.sleep(0)
    with pytest.raises(ChatBusy):
        await chat.send("Two.")
    with pytest.raises(ChatBusy):
        chat.clear_history()
    assert (await first).ok
    assert len(chat.history) == 2


async def test_a_prompt_that_failed_or_was_refused_does_not_stay_to_spoil_the_next(server):
    blocked = 'data: {"promptFeedback": {"blockReason": "SAFETY"}}\n\n'
    server.play(failure(400, "prompt is too long"), blocked)
    chat = agent_on(server, "gemini").chat()
    with pytest.raises(ProviderError):
        await chat.send("Huge.")
    assert (await chat.send("Nasty.")).status == "refused"
    assert (chat.history, chat.turn_count) == ([], 0)


async def test_tools_that_ran_stay_in_the_history_when_the_next_request_fails(add):
    chat = Agent(Mock([Mock.call("add", a=1, b=2), Mock.error(400)]), tools=[add]).chat()
    with pytest.raises(ProviderError):
        await chat.send("Add.")
    assert chat.history[-1]["content"][0]["text"] == "3"
