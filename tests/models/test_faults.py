"""Servers that misbehave in ways that real ones have."""

import json
from pathlib import Path

import pytest

from checkrein import ProviderError, RequestRetried, TextDelta
from tests.support.server import Reply
from tests.support.wire import DIALECTS, agent_on, begins, calls_in, chunk, fragment, frames, results_in, says, sse

FAULTS = sorted((Path(__file__).parent / "faults").glob("*.json"))
DONE = says("openai-compatible", "Done.")
ONE_TWO, THREE_FOUR = '{"a": 1, "b": 2}', '{"a": 3, "b": 4}'


@pytest.mark.parametrize("split", [None, 1, 2], ids=["whole", "split-1", "split-2"])
@pytest.mark.parametrize("path", FAULTS, ids=lambda path: path.stem)
async def test_a_scripted_fault_ends_as_it_should(path, split, server, add):
    fault = json.loads(path.read_bytes())
    server.play(*(Reply(**reply, split=split) for reply in fault["replies"]))
    agent = agent_on(server, tools=[add])
    if fault["expect"]["outcome"] == "error":
        with pytest.raises(ProviderError, match="does not fit the context window"):
            await agent.run("Add.")
        assert len(server.received) == 1
    else:
        assert (await agent.run("Add.")).output == fault["expect"]["text"]
        ids = [call_id for call_id, _, _ in calls_in(server.bodies[-1])]
        assert [call_id for call_id, _ in results_in(server.bodies[-1])] == ids
        assert all(ids)
        assert len(set(ids)) == len(ids)
    assert sorted(add.calls) == [tuple(call["arguments"].values()) for call in fault["expect"]["tool_calls"]]


TWO_CALLS = {
    "both claim index 0": [fragment(ONE_TWO, "add", id="a", index=0), fragment(THREE_FOUR, "add", id="b", index=0)],
    "no index and no id": [fragment(ONE_TWO, "add"), fragment(THREE_FOUR, "add")],
    "index 0 and empty ids": [fragment(ONE_TWO, "add", id="", index=0), fragment(THREE_FOUR, "add", id="", index=0)],
    "one id for both": [fragment(ONE_TWO, "add", id="a", index=0), fragment(THREE_FOUR, "add", id="a", index=1)],
    "one id and no index": [fragment(ONE_TWO, "add", id="a"), fragment(THREE_FOUR, "add", id="a")],
    "fragments continue the latest": [
        *(fragment('{"a": 1,', "add", id="a"), fragment('"b": 2}')),
        *(fragment("", "add", id="b"), fragment(THREE_FOUR)),
    ],
    "interleaved by index": [
        *(fragment('{"a": 1,', "add", id="a", index=0), fragment('{"a": 3,', "add", id="b", index=1)),
        *(fragment('"b": 2}', index=0), fragment('"b": 4}', index=1)),
    ],
    "interleaved by id": [
        *(fragment('{"a": 1,', "add", id="a", index=0), fragment('{"a": 3,', "add", id="b", index=0)),
        *(fragment('"b": 2}', id="a", index=0), fragment('"b": 4}', id="b", index=0)),
    ],
    "name resent": [
        *(fragment(piece, "add", id="a", index=0) for piece in ('{"a"', ": 1, ", '"b": 2}', "")),
        *(fragment(piece, "add", index=1) for piece in ("", '{"a": 3', ', "b": 4}')),
    ],
    "a new id on every fragment": [
        *(fragment('{"a": 1,', "add", id="a", index=0), fragment('"b": 2}', id="x", index=0)),
        fragment(THREE_FOUR, "add", id="b", index=1),
    ],
    "name after the arguments": [
        *(fragment(ONE_TWO, id="a", index=0), fragment(None, "add", index=0)),
        fragment(THREE_FOUR, "add", id="b", index=1),
    ],
    "whole call repeated": [
        *(fragment(ONE_TWO, "add", id="a", index=0), fragment(ONE_TWO, "add", id="a", index=0)),
        fragment(THREE_FOUR, "add", id="b", index=1),
    ],
    "whole call repeated in other forms": [
        *(
            fragment(it, name, id="a", index=0)
            for it, name in [(ONE_TWO, "add"), ({"b": 2, "a": 1}, "add"), (ONE_TWO, None)]
        ),
        fragment(THREE_FOUR, "add", id="b", index=1),
    ],
    "arguments already parsed": [fragment({"a": 1, "b": 2}, "add", id="a"), fragment({"a": 3, "b": 4}, "add", id="b")],
}


@pytest.mark.parametrize("fragments", TWO_CALLS.values(), ids=TWO_CALLS)
async def test_two_calls_run_once_each_however_they_are_streamed(fragments, server, add):
    server.play(sse(*fragments, chunk("stop"), "[DONE]"), DONE)
    assert (await agent_on(server, tools=[add]).run("Add.")).output == "Done."
    assert sorted(add.calls) == [(1, 2), (3, 4)]
    assert [content for _, content in results_in(server.bodies[1])] == ["3", "7"]


@pytest.mark.parametrize(
    "arguments",
    [
        '{"a": 1, "b": 2',
        '{"a": 1, "b": 2,}',
        "{'a': 1, 'b': 2}",
        '{"a": 1, "b": 2}{"a": 3, "b": 4}',
        '{"a": 1, "a": 5, "b": 2}',
        '{"a": NaN, "b": 2}',
        '{"a": 1e999, "b": 2}',
        "[1, 2]",
        '{"a": ' + "[" * 5000,
    ],
    ids=lambda text: text[:32],
)
async def test_broken_arguments_never_run_and_never_go_back_as_they_came(arguments, server, add):
    server.play(sse(fragment(arguments, "add", id="a", index=0), chunk("tool_calls")), DONE)
    await agent_on(server, tools=[add]).run("Add.")
    assert add.calls == []
    assert calls_in(server.bodies[1]) == [("a", "add", {})]
    assert arguments[:100] in results_in(server.bodies[1])[0][1]


def item(call_id, arguments="", **fields):
    return {"type": "function_call", "call_id": call_id, "name": "add", "arguments": arguments, **fields}


def event(name, **fields):
    return {"type": f"response.{name}", **fields}


BOTH = [item("a", ONE_TWO), item("b", THREE_FOUR)]
RESPONSES_CALLS = {
    "no index and no item id": lambda call_id, arguments: [
        event("output_item.added", item=item(call_id)),
        event("function_call_arguments.delta", item_id=call_id, delta=arguments),
        event("output_item.done", item=item(call_id, arguments)),
    ],
    "an index only when added": lambda call_id, arguments: [
        event("output_item.added", output_index=ord(call_id), item=item(call_id)),
        event("output_item.done", item=item(call_id, arguments)),
    ],
    "both at index 0": lambda call_id, arguments: [
        event("output_item.done", output_index=0, item=item(call_id, arguments))
    ],
    "arguments only when added": lambda call_id, arguments: [event("output_item.added", item=item(call_id, arguments))],
    "arguments only in their own event": lambda call_id, arguments: [
        event("output_item.added", item=item(call_id, id=f"fc_{call_id}")),
        event("function_call_arguments.done", item_id=f"fc_{call_id}", arguments=arguments),
    ],
    "calls only in the end": lambda *_: [event("output_text.delta", output_index=0, delta="I will add.")],
}


@pytest.mark.parametrize("stream_call", RESPONSES_CALLS.values(), ids=RESPONSES_CALLS)
async def test_two_calls_run_once_each_however_responses_streams_them(stream_call, server, add):
    ending = event("completed", response={"output": BOTH})
    server.play(sse(*stream_call("a", ONE_TWO), *stream_call("b", THREE_FOUR), ending), says("openai", "Done."))
    await agent_on(server, "openai", tools=[add]).run("Add.")
    assert results_in(server.bodies[1]) == [("a", "3"), ("b", "7")]


@pytest.mark.parametrize("provider", ["gemini", "anthropic"])
async def test_a_reply_that_a_gateway_sends_again_does_not_double_its_call(provider, server, add):
    whole = frames(provider, calls=[("a", "add", {"a": 1, "b": 2})])
    server.play(sse(*whole[: -2 if provider == "anthropic" else -1], *whole), says(provider, "Done."))
    await agent_on(server, provider, tools=[add]).run("Add.")
    assert add.calls == ([(1, 2)] if provider == "gemini" else [])


@pytest.mark.parametrize("provider", ["anthropic", "openai", "gemini"])
async def test_done_is_no_end_marker_on_the_other_dialects(provider, server):
    server.play(begins(provider, "Half") + sse("[DONE]"), says(provider, "Whole."))
    assert (await agent_on(server, provider).run("Go.")).output == "Whole."


@pytest.mark.parametrize(
    ("reason", "status"),
    [
        ("MAX_TOKENS", "truncated"),
        ("model_context_window_exceeded", "truncated"),
        ("SAFETY", "refused"),
        ("eos", "natural_completion"),
    ],
)
async def test_a_vendors_own_finish_reason_is_understood(reason, status, server):
    server.play(sse(chunk(content="Half"), chunk("timeout")), sse(chunk(content="Half"), chunk(reason)))
    assert ((await agent_on(server).run("Go.")).status, len(server.received)) == (status, 2)


async def test_an_empty_reply_is_asked_for_again_and_is_never_ok(server):
    server.play(says("ollama", thinking="Hm."))
    result = await agent_on(server).run("Go.")
    assert (result.status, result.turns, "empty" in result.reason) == ("failed", 3, True)


async def test_commentary_is_not_part_of_the_answer(server):
    said = [
        {"type": "message", "phase": phase, "content": [{"text": phase}]} for phase in ("commentary", "final_answer")
    ]
    server.play(sse(event("completed", response={"output": said})))
    assert (await agent_on(server, "openai").run("Go.")).output == "final_answer"


async def test_usage_repeated_on_every_chunk_is_counted_once(server):
    counted = [chunk(content="x") | {"usage": {"prompt_tokens": 10, "completion_tokens": n}} for n in range(1, 51)]
    server.play(sse(*counted, chunk("stop"), "[DONE]"))
    usage = (await agent_on(server).run("Go.")).usage
    assert (usage.input_tokens, usage.output_tokens) == (10, 50)


@pytest.mark.parametrize("provider", DIALECTS)
@pytest.mark.parametrize(
    "reshape",
    [
        lambda body: "\ufeff" + body,
        lambda body: body.replace("\n", "\r\n"),
        lambda body: body.replace("\n", "\r"),
        lambda body: body.replace("data: ", "data:"),
        lambda body: body.replace("\n\n", "\n\n: ping\n\nretry: 3000\n\ndata:\n\nevent: ping\ndata: alive\n\n"),
        lambda body: body.replace('{"', '{\ndata: "', 1),
    ],
    ids=["bom", "crlf", "cr", "no space", "keep-alives", "data on two lines"],
)
async def test_any_legal_framing_gives_the_same_answer(provider, reshape, server):
    server.play(Reply(reshape(says(provider, "é\u2028🙂", thinking="hm")), split=7))
    result = await agent_on(server, provider).run("Go.")
    assert (result.output, result.thinking, result.usage.total_tokens) == ("é\u2028🙂", "hm", 25)


async def test_an_emoji_split_between_two_frames_is_joined(server):
    server.play(sse(chunk(content="a\ud83d"), chunk(content="\ude42b \\ud83d"), chunk("stop")))
    assert (await agent_on(server).run("Go.")).output == "a🙂b \\ud83d"


async def test_a_frame_over_a_mebibyte_is_read(server):
    server.play(says("openai-compatible", "x" * 3_000_000))
    assert len((await agent_on(server).run("Go.")).output) == 3_000_000


async def test_done_without_a_finish_reason_ends_a_reply_but_not_an_empty_one(server):
    server.play(sse("[DONE]"), sse(chunk(content="Whole."), "[DONE]"))
    assert (await agent_on(server).run("Go.")).output == "Whole."


@pytest.mark.parametrize("garbled", ['{"choices": [{"delta": {"content": "lo', '{"choices": [7]}'])
async def test_a_garbled_frame_fails_the_request_instead_of_leaving_a_hole(garbled, server):
    server.play(sse(chunk(content="Hel"), garbled, chunk("stop")), DONE)
    events = [event async for event in agent_on(server).stream("Go.")]
    assert [type(e) for e in events if isinstance(e, TextDelta | RequestRetried)] == [
        TextDelta,
        RequestRetried,
        TextDelta,
    ]
    assert events[-1].result.output == "Done."


@pytest.mark.parametrize("provider", DIALECTS)
async def test_a_connection_dropped_after_the_end_marker_loses_nothing(provider, server):
    server.play(Reply(says(provider, "Whole."), cut=True))
    assert (await agent_on(server, provider).run("Go.")).output == "Whole."
    assert len(server.received) == 1


async def test_a_server_that_stays_open_after_the_reply_does_not_hold_the_run(server):
    server.play(Reply(DONE, stall=True))
    assert (await agent_on(server).run("Go.")).output == "Done."


@pytest.mark.parametrize("provider", DIALECTS)
async def test_a_cut_off_reply_is_not_ok_and_none_of_its_calls_run(provider, server, add):
    server.play(sse(*frames(provider, "Half", [("a", "add", {"a": 1, "b": 2})], cut_off=True)))
    result = await agent_on(server, provider, tools=[add]).run("Go.")
    assert (result.status, result.ok, result.text, add.calls) == ("truncated", False, "Half", [])
    assert result.messages[-1]["content"][0]["outcome"] == "not_run"


async def test_a_filtered_reply_is_a_refusal(server):
    server.play(sse(chunk(content="Sure, to"), chunk("content_filter"), "[DONE]"))
    assert (await agent_on(server).run("Go.")).status == "refused"


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (Reply("<html>Sign in</html>", headers={"content-type": "text/html"}), "got text/html. Check base_url"),
        (
            Reply('{"error": {"message": "no credit", "code": 402}}', headers={"content-type": "application/json"}),
            "no credit",
        ),
        (Reply('{"error": {"message": "bad key"}}', 401), "HTTP 401: bad key. Check the API key"),
        (Reply("", 307, {"location": "/elsewhere"}), "HTTP 307"),
    ],
)
@pytest.mark.parametrize("provider", DIALECTS)
async def test_a_reply_that_is_not_a_stream_is_named_for_what_it_is(provider, reply, words, server):
    server.play(reply)
    with pytest.raises(ProviderError, match=words):
        await agent_on(server, provider).run("Go.")
    assert len(server.received) == 1
