"""The one retry layer."""

import email.utils
import json
import socket
import time

import openai
import pytest

from checkrein import Agent, ProviderError, RequestRetried, TextDelta
from tests.support.server import Reply, failure
from tests.support.wire import DIALECTS, agent_on, begins, objects, says, sse

ADD = [("id_1", "add", {"a": 1, "b": 2})]


def delays(result):
    return [event.delay for event in result.events if isinstance(event, RequestRetried)]


@pytest.mark.parametrize("provider", DIALECTS)
@pytest.mark.parametrize("status", [408, 429, 500, 503, 529])
async def test_a_failed_request_is_repeated_and_the_tool_is_not(provider, status, server, add):
    server.play(
        says(provider, calls=ADD),
        failure(status, "vision-large is busy" * (status != 408), retry_after=0),
        says(provider, "3"),
    )
    result = await agent_on(server, provider, tools=[add]).run("Add.")
    assert (result.output, result.turns, add.calls) == ("3", 2, [(1, 2)])
    assert server.bodies[1] == server.bodies[2]


@pytest.mark.parametrize("provider", DIALECTS)
@pytest.mark.parametrize("ending", [{"cut": True}, {"stall": True}, {}], ids=["cut", "stalled", "no end marker"])
async def test_a_reply_that_stops_half_way_is_dropped_and_asked_for_again(provider, ending, server):
    server.play(Reply(begins(provider, "Fragment"), **ending), says(provider, "Whole."))
    shown = ""
    async for event in agent_on(server, provider, network={"idle_timeout": 0.5}).stream("Go."):
        shown = (
            "" if isinstance(event, RequestRetried) else shown + (event.text if isinstance(event, TextDelta) else "")
        )
    assert shown == event.result.output == "Whole."
    assert "Fragment" not in json.dumps(event.result.messages)


async def test_tokens_of_a_failed_attempt_are_counted(server):
    overloaded = sse({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}})
    server.play(begins("anthropic", "Fragment") + overloaded, says("anthropic", "Whole."))
    result = await agent_on(server, "anthropic", price={"input": 1, "output": 10}).run("Go.")
    assert (result.usage.input_tokens, result.usage.output_tokens) == (40, 6)
    assert result.cost_usd == pytest.approx(100e-6)


async def test_each_wait_is_the_one_that_the_latest_reply_asked_for(server):
    in_body = {"error": {"message": "quota", "details": [{"retryDelay": "0.03s"}]}}
    server.play(
        failure(429, retry_after=0.01),
        failure(429, retry_after=50, retry_after_ms=200),
        Reply(json.dumps(in_body), 429),
        failure(503, retry_after=email.utils.formatdate(time.time() - 60, usegmt=True)),
        says("gemini", "Done."),
    )
    assert delays(await agent_on(server, "gemini").run("Go.")) == [0.01, 0.2, 0.03, 0]
    assert server.received[2].at - server.received[1].at >= 0.2


async def test_a_wait_longer_than_allowed_fails_at_once_and_says_how_long(server):
    server.play(failure(429, retry_after=3600))
    with pytest.raises(ProviderError, match="wait of 3600 s"):
        await agent_on(server).run("Go.")
    assert len(server.received) == 1


@pytest.mark.parametrize("provider", DIALECTS)
async def test_used_up_retries_raise_with_the_work_so_far_and_no_sdk_adds_its_own(provider, server, add):
    server.play(says(provider, calls=ADD), failure(500, "on fire", retry_after=0))
    with pytest.raises(ProviderError, match="after 3 attempts. HTTP 500: on fire") as raised:
        await agent_on(server, provider, tools=[add], network={"retries": 2}).run("Add.")
    partial = raised.value.result
    assert (partial.status, partial.usage.total_tokens, partial.messages[-1]["content"][0]["text"]) == (
        "failed",
        25,
        "3",
    )
    assert len(server.received) == 4


@pytest.mark.parametrize(
    "reply",
    [failure(400), failure(404), failure(429, "insufficient_quota"), failure(500, x_should_retry="false")],
    ids=["400", "404", "quota", "told not to"],
)
async def test_what_waiting_cannot_fix_is_not_repeated(reply, server):
    server.play(reply)
    with pytest.raises(ProviderError):
        await agent_on(server).run("Go.")
    assert len(server.received) == 1


async def test_a_reply_that_never_ends_meets_the_total_timeout(server):
    server.play(Reply(": ping\n\n", stall=True))
    with pytest.raises(ProviderError, match="total_timeout"):
        await agent_on(server, network={"total_timeout": 0.2, "retries": 0}).run("Go.")


@pytest.mark.parametrize("provider", DIALECTS)
async def test_an_unreachable_server_is_named(provider):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(ProviderError, match=address):
            await Agent(f"{provider}/m", base_url=f"http://{address}", network={"retries": 0}).run("Go.")


@pytest.mark.parametrize(
    ("provider", "refusal"),
    [
        ("groq", sse({"error": {"code": "tool_use_failed", "message": "missing b", "failed_generation": "add(1)"}})),
        ("gemini", sse({"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL", "finishMessage": "missing b"}]})),
    ],
)
async def test_a_call_that_the_provider_refuses_is_fed_back_to_the_model(provider, refusal, server, add):
    server.play(refusal, says(provider, calls=ADD), says(provider, "3"))
    assert (await agent_on(server, provider, tools=[add]).run("Add.")).output == "3"
    assert "missing b" in json.dumps(server.bodies[1])


async def test_thinking_that_no_longer_matches_its_conversation_is_dropped_once(server):
    stale = failure(400, "Invalid `signature` in `thinking` block. The block is bound to a different conversation.")
    server.play(says("anthropic", "One.", thinking="hm"), stale, says("anthropic", "Two."))
    history = (await agent_on(server, "anthropic").run("Go.")).messages
    chat = agent_on(server, "anthropic", system="Changed.").chat(history)
    assert (await chat.send("Again.")).output == "Two."
    await chat.send("And again.")
    signed = [any("signature" in item for item in objects(body)) for body in server.bodies[1:]]
    assert signed == [True, False, False]


@pytest.mark.parametrize(
    "reply",
    [
        Reply(b'{"error": {"message": "\xff"}}', 400),
        failure(400, retry_after="Mon, 01 Jan 10000 00:00:00 GMT"),
        Reply(json.dumps({"error": {"code": "token count" * 5000}}), 400),
    ],
    ids=["not UTF-8", "a date out of range", "a huge code"],
)
async def test_an_odd_error_is_still_known_by_its_status(reply, server):
    server.play(reply)
    with pytest.raises(ProviderError, match="HTTP 400"):
        await agent_on(server).run("Go.")
    assert len(server.received) == 1


@pytest.mark.parametrize("delay", ["-5s", "nan"])
async def test_a_delay_that_is_no_length_of_time_is_no_wait(delay, server):
    server.play(Reply(json.dumps({"error": {"details": [{"retryDelay": delay}]}}), 429), says("gemini", "Hi."))
    result = await agent_on(server, "gemini").run("Go.")
    assert [event.delay for event in result.events if isinstance(event, RequestRetried)] == [0]


@pytest.mark.parametrize("with_client", [False, True])
async def test_with_no_timeouts_a_server_that_stays_open_after_its_reply_does_not_hold_the_run(with_client, server):
    network = dict.fromkeys(["connect_timeout", "idle_timeout", "total_timeout", "max_retry_wait"])
    server.play(failure(500, retry_after=0), Reply(says("deepseek", "Hi."), stall=True))
    async with openai.AsyncOpenAI(base_url=server.url, api_key="own") as client:
        address = {"client": client} if with_client else {"base_url": server.url}
        agent = Agent("deepseek", network=network, limits={"max_cost_usd": 1}, **address)
        assert (await agent.run("Go.")).output == "Hi."
