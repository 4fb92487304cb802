"""Results that are cut, and conversations that outgrow the context window."""

import json

import pytest

from checkrein import Agent, ContextShrunk, Mock, ProviderError
from tests.support.server import failure
from tests.support.wire import DIALECTS, agent_on, calls_in, results_in, says, tools_in


def fetch(size: int) -> str:
    return "".join(f"{n:09}\n" for n in range(size // 10))


def windowed(provider, limit, sizes):
    """Fetches each size in turn, and refuses a request over the limit."""

    def reply(body):
        if len(json.dumps(body)) > limit:
            return failure(400, "This model's maximum context length is exceeded.")
        made = len(calls_in(body))
        return says(provider, "Done.", [(f"id{made}", "fetch", {"size": size}) for size in sizes[made : made + 1]])

    return reply


@pytest.mark.parametrize("provider", DIALECTS)
@pytest.mark.parametrize(
    ("sizes", "shrunk"),
    [
        ([100, 20_000, 3000, 8000], [False, True, False, False]),
        ([1000, 1_000_000], [False, True]),
        ([14_000, 16_000], [True, False]),
    ],
    ids=["largest old one", "the newest when it is the cause", "older before newer"],
)
async def test_an_overflow_shrinks_the_largest_results_and_the_run_goes_on(provider, sizes, shrunk, server):
    server.play(windowed(provider, 30_000, sizes))
    result = await agent_on(server, provider, tools=[fetch], network={"retries": 0}).run("The task.")
    last = server.bodies[-1]
    assert (result.output, "The task." in json.dumps(last)) == ("Done.", True)
    assert [call_id for call_id, _ in results_in(last)] == [call_id for call_id, _, _ in calls_in(last)]
    assert [text != fetch(size) for (_, text), size in zip(results_in(last), sizes, strict=True)] == shrunk
    assert any(isinstance(event, ContextShrunk) for event in result.events)
    assert "read_cut_result" in tools_in(last)


async def test_an_overflow_that_shrinking_cannot_cure_ends_in_an_error(server):
    server.play(says("ollama", calls=[("a", "fetch", {"size": 50_000})]), failure(400, "prompt is too long"))
    with pytest.raises(ProviderError, match="does not fit this model"):
        await agent_on(server, tools=[fetch]).run("Go.")
    assert len(server.received) < 8


async def test_the_model_can_page_through_a_cut_result_even_in_the_next_send():
    def page(offset):
        return Mock.call("read_cut_result", call_id="call_1", offset=offset)

    mock = Mock([Mock.call("fetch", size=2500), page(1000), "Half.", page(1900), "All."])
    chat = Agent(mock, tools=[fetch], max_result_chars=1000).chat()
    await chat.send("Read.")
    await chat.send("Read on.")
    assert [len(request.tools) for request in mock.requests] == [1, 2, 2, 2, 2]
    pages = [result.text.rpartition("\n[") for message in mock.requests[-1].messages for result in message.tool_results]
    assert "".join(text for text, _, _ in pages) == fetch(2500)
    assert ['call_id "call_1" and offset 1000' in pages[0][2], "1900" in pages[1][2], "the end" in pages[2][2]] == [
        True
    ] * 3


async def test_call_ids_stay_unique_in_a_chat_whose_rejected_calls_were_dropped():
    rejected, done = Mock.call("complete"), Mock.call("complete", result="Done.")
    mock = Mock([rejected, rejected, Mock.call("fetch", size=10), done, Mock.call("fetch", size=20), done])
    chat = Agent(mock, tools=[fetch], completion="explicit").chat()
    await chat.send("One.")
    await chat.send("Two.")
    ids = [part["id"] for message in chat.history if message["role"] == "assistant" for part in message["content"]]
    assert len(set(ids)) == len(ids) == 4
