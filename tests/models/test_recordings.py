"""Real conversations with each provider, played back on loopback."""

import json

import pytest

from checkrein import Agent, ModelResponded, ProviderError, TextDelta, ThinkingDelta, tool
from tests.support.needs import RECORDINGS, require_shared
from tests.support.server import Reply
from tests.support.vendor_types import check_request
from tests.support.wire import KEY, PROVIDERS, calls_in, objects, results_in

DIALECTS = {"anthropic-messages": "messages", "openai-responses": "responses", "openai-chat": "chat"}
FILES = sorted(RECORDINGS.rglob("*.json"))
ROUND_TRIPS = [
    path
    for path in FILES
    if len(exchanges := json.loads(path.read_bytes())["exchanges"]) > 1
    and exchanges[0]["expect"]["finish"] != "error"
    and "cache" not in path.name
]


def test_the_recordings_are_all_here():
    require_shared(FILES, "the recordings in ../shared/recordings")
    assert len(FILES) >= 120


def provider_of(recording):
    """The recording's provider or, if we speak another dialect to that one, one that speaks this."""
    dialect = DIALECTS.get(recording["dialect"], recording["dialect"])
    if PROVIDERS[recording["provider"]] == dialect:
        return recording["provider"]
    return {"chat": "openai-compatible", "responses": "openai"}[dialect]


def agent_for(recording, server, **settings):
    model = f"{provider_of(recording)}/{recording['model'] or 'unnamed'}"
    return Agent(model, base_url=server.url, api_key=KEY, network={"retries": 0}, **settings)


def reply_of(exchange):
    return Reply(exchange["body"], exchange["status"], {"content-type": exchange["content_type"]})


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
async def test_a_recording_decodes_as_the_vendors_sdk_does(path, server):
    recording = json.loads(path.read_bytes())
    for exchange in recording["exchanges"]:
        server.play(reply_of(exchange))
        expected, events, error = exchange["expect"], [], None
        try:
            async for event in agent_for(recording, server, max_turns=1).stream("Go."):
                events.append(event)
        except ProviderError as raised:
            error = raised
        assert "".join(e.text for e in events if isinstance(e, TextDelta)) == expected["text"]
        assert "".join(e.text for e in events if isinstance(e, ThinkingDelta)) == expected["thinking"]
        if expected["finish"] == "error":
            assert not error.result.ok
            assert exchange["status"] in (200, error.status)
            assert any(words[:25] in str(error) for words in vendor_messages(exchange["body"]))
            continue
        (response,) = [event for event in events if isinstance(event, ModelResponded)]
        assert expected == {
            "text": response.text,
            "thinking": response.thinking,
            "tool_calls": [{"name": call.name, "arguments": call.arguments} for call in response.tool_calls],
            "input_tokens": response.usage.input_tokens,
            "output_tokens": response.usage.output_tokens,
            "cached_input_tokens": response.usage.cached_input_tokens,
            "finish": response.finish,
        }
        assert events[-1].result.ok == (expected["finish"] == "stop")


def frames_of(body):
    lines = [line[5:] for line in body.splitlines() if line.startswith("data:") and "[DONE]" not in line]
    return [json.loads(line) for line in lines] or [json.loads(body)]


def vendor_messages(body):
    fields = ("message", "error", "detail")
    return [item[key] for item in objects(frames_of(body)) for key in fields if isinstance(item.get(key), str)]


def values(data, key):
    return [item[key] for item in objects(data) if item.get(key)]


def must_come_back(recording, exchange):
    """What the provider put in a reply for the next request to return."""
    frames = frames_of(exchange["body"])
    done = [frame["item"] for frame in frames if frame.get("type") == "response.output_item.done"]
    thinking = exchange["expect"]["thinking"]
    returns_text = recording["provider"] in ("deepseek", "xai") and recording["dialect"] == "openai-chat"
    return {
        "signature": values(frames, "signature"),
        "thoughtSignature": values(frames, "thoughtSignature"),
        "encrypted_content": values(done, "encrypted_content"),
        "phase": values(done, "phase"),
        "reasoning_content": [thinking] if returns_text and thinking else [],
    }


def stand_in(name):
    """A tool of that name. Arguments that it does not take only make its result an error."""
    return tool(lambda: "done", name=name)


@pytest.mark.parametrize("path", ROUND_TRIPS, ids=lambda path: path.stem)
async def test_follow_ups_carry_the_signatures_reasoning_and_ids_that_the_recorded_ones_did(path, server):
    recording = json.loads(path.read_bytes())
    exchanges = recording["exchanges"]
    names = {call["name"] for exchange in exchanges for call in exchange["expect"]["tool_calls"]}
    agent = agent_for(recording, server, tools=[stand_in(name) for name in names], max_turns=1)
    server.play(*map(reply_of, exchanges))
    history = []
    for _ in exchanges:  # saved and loaded between the turns
        history = json.loads(json.dumps((await agent.chat(history).send("Go on.")).messages))
    for number, sent in enumerate(server.bodies[1:], 1):
        check_request(provider_of(recording), sent)
        for earlier in exchanges[:number]:
            for key, expected in must_come_back(recording, earlier).items():
                assert set(expected) <= set(values(sent, key)), key
        calls, replies = calls_in(sent), "".join(earlier["body"] for earlier in exchanges[:number])
        made = [call for earlier in exchanges[:number] for call in earlier["expect"]["tool_calls"]]
        assert [{"name": name, "arguments": arguments} for _, name, arguments in calls] == made
        assert [call_id for call_id, _ in results_in(sent)] == [call_id for call_id, _, _ in calls]
        recorded_ids = [call_id for call_id, _, _ in calls_in(exchanges[number].get("request") or {"input": []})]
        issued = {call_id for call_id in recorded_ids if call_id and f'"{call_id}"' in replies and call_id[:3] != "fc_"}
        assert issued <= {call_id for call_id, _, _ in calls}


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("anthropic-messages-anthropic-redacted-thinking", "data"),
        ("gemini-gemini-text-trailing-signature", "thoughtSignature"),
    ],
)
async def test_opaque_reasoning_in_a_final_answer_goes_back_with_the_next_send(name, key, server):
    require_shared(FILES, "the recordings in ../shared/recordings")
    recording = json.loads((RECORDINGS / f"{name}.json").read_bytes())
    exchange = recording["exchanges"][0]
    server.play(reply_of(exchange))
    chat = agent_for(recording, server).chat()
    await chat.send("One.")
    await chat.send("Two.")
    assert values(server.bodies[1], key) == values(frames_of(exchange["body"]), key) != []


@pytest.mark.parametrize(
    ("name", "kind", "retry_after"),
    [
        ("anthropic-messages-anthropic-error-400-context-length", "overflow", None),
        ("openai-chat-deepseek-error-400-context-length", "overflow", None),
        ("openai-responses-openai-error-400-context-length", "overflow", None),
        ("openai-responses-openai-error-in-stream-quota", "permanent", None),
        ("openai-chat-groq-error-400-tool-use-failed", "malformed_call", None),
        ("openai-chat-mistral-error-500", "transient", None),
        ("gemini-gemini-error-400-bad-key", "permanent", None),
        ("gemini-gemini-error-429-retry-info", "transient", 48),
    ],
)
async def test_recorded_errors_are_told_apart(name, kind, retry_after, server):
    require_shared(FILES, "the recordings in ../shared/recordings")
    recording = json.loads((RECORDINGS / f"{name}.json").read_bytes())
    server.play(reply_of(recording["exchanges"][0]))
    with pytest.raises(ProviderError) as raised:
        await agent_for(recording, server).run("Go.")
    assert (raised.value.kind, raised.value.retry_after) == (kind, retry_after)
