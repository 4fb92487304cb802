"""Proxies and local servers that speak a vendor's dialect in their own way."""

import itertools
import json

import pytest
from pydantic import BaseModel

from checkrein import Media, ProviderError, TextDelta
from tests.support.server import Reply, failure
from tests.support.wire import DIALECTS, PROVIDERS, agent_on, says, sse

JSON = {"content-type": "application/json"}
ARGUMENTS = {"a": 1, "b": 2}
STRICT = ["mistral", "ollama", "openai-compatible"]


def whole(provider, text="", calls=0, *, cut_off=False):
    """A reply as it is when no stream was asked for."""
    ids, arguments, counts = "xyz"[:calls], json.dumps(ARGUMENTS), {"input_tokens": 20, "output_tokens": 5}
    match PROVIDERS[provider]:
        case "chat":
            made = [{"id": id, "function": {"name": "add", "arguments": arguments}} for id in ids]
            said = {"content": text or None, "reasoning_content": "Hm.", "tool_calls": made or None}
            choice = {"message": said, "finish_reason": "length" if cut_off else None}
            return {"choices": [choice], "usage": {"prompt_tokens": 20, "completion_tokens": 5}}
        case "messages":
            made = [{"type": "tool_use", "id": id, "name": "add", "input": ARGUMENTS} for id in ids]
            blocks = [{"type": "thinking", "thinking": "Hm.", "signature": "s"}, {"type": "text", "text": text}, *made]
            return {"content": blocks, "stop_reason": "max_tokens" if cut_off else "end_turn", "usage": counts}
        case "responses":
            made = [{"type": "function_call", "call_id": id, "name": "add", "arguments": arguments} for id in ids]
            thought = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]}
            items = [thought, {"type": "message", "content": [{"type": "output_text", "text": text}]}, *made]
            return {"output": items, "status": "incomplete" if cut_off else "completed", "error": None, "usage": counts}
    made = [{"functionCall": {"id": id, "name": "add", "args": ARGUMENTS}} for id in ids]
    content = {"parts": [{"text": "Hm.", "thought": True}, {"text": text}, *made]}
    candidate = {"content": content, "finishReason": "MAX_TOKENS" if cut_off else "STOP"}
    return {"candidates": [candidate], "usageMetadata": {"promptTokenCount": 20, "candidatesTokenCount": 5}}


@pytest.mark.parametrize("provider", DIALECTS)
@pytest.mark.parametrize("content_type", ["application/json", "text/event-stream", "text/plain"])
async def test_a_whole_reply_to_a_request_for_a_stream_is_used(provider, content_type, server, add):
    replies = [whole(provider, calls=2), whole(provider, 'No "error": 3')]
    headers = {"content-type": content_type}
    server.play(*(Reply("\n \n" + json.dumps(reply, indent=1), headers=headers, split=1) for reply in replies))
    events = [event async for event in agent_on(server, provider, tools=[add]).stream("Go.")]
    result = events[-1].result
    assert (result.output, result.usage.total_tokens, add.calls) == ('No "error": 3', 50, [(1, 2), (1, 2)])
    assert "Hm." in result.thinking
    assert "".join(event.text for event in events if isinstance(event, TextDelta)) == result.output


@pytest.mark.parametrize("provider", DIALECTS)
async def test_a_whole_reply_that_was_cut_off_is_not_ok_and_half_of_one_is_asked_for_again(provider, server):
    body = json.dumps(whole(provider, "Half", cut_off=True))
    server.play(Reply(body[:-9], headers=JSON), Reply(body, headers=JSON))
    result = await agent_on(server, provider).run("Go.")
    assert (result.status, result.text, len(server.received)) == ("truncated", "Half", 2)


async def test_geminis_frames_may_come_as_a_list(server):
    first = {"candidates": [{"content": {"parts": [{"text": "One, "}]}}]}
    server.play(Reply(json.dumps([first, whole("gemini", "two.")]), headers=JSON))
    assert (await agent_on(server, "gemini").run("Go.")).output == "One, two."


@pytest.mark.parametrize("provider", DIALECTS)
async def test_a_stream_under_another_content_type_is_read(provider, server):
    server.play(Reply(says(provider, "Hi."), headers=JSON, split=2))
    assert (await agent_on(server, provider).run("Go.")).output == "Hi."


@pytest.mark.parametrize("provider", DIALECTS)
async def test_json_that_is_no_reply_is_named_with_its_status(provider, server):
    server.play(Reply('{"status": "up"}', headers=JSON))
    with pytest.raises(ProviderError, match=r'HTTP 200: .*Check base_url. {"status": "up"}'):
        await agent_on(server, provider).run("Go.")


def assert_roles_take_turns(server):
    """Each request also starts with all the text of the one before it, so that a server's cache holds."""
    for body in server.bodies:
        roles = [message["role"] for message in body["messages"] if message["role"] != "system"]
        assert roles[0] == "user"
        assert not {*itertools.pairwise(roles)} & {("tool", "user"), ("user", "user"), ("assistant", "assistant")}
    for before, after in itertools.pairwise(body["messages"] for body in server.bodies):
        assert after[: len(before) - 1] == before[:-1]
        assert str(after[len(before) - 1]["content"]).startswith(str(before[-1]["content"]))


class Total(BaseModel):
    total: int


@pytest.mark.parametrize("provider", STRICT)
async def test_a_typed_chat_goes_on_after_its_finishing_call(provider, server):
    server.play(says(provider, calls=[("a", "submit_result", {"total": 3})]))
    chat = agent_on(server, provider, output=Total).chat()
    assert [(await chat.send(prompt)).output.total for prompt in ("One.", "Two.", "Three.")] == [3, 3, 3]
    assert_roles_take_turns(server)


@pytest.mark.parametrize("provider", STRICT)
async def test_roles_take_turns_after_retries_and_a_tools_image(provider, server):
    def camera():
        return Media(b"pixels", "image/png")

    malformed = failure(500, "error parsing tool call: raw='{'")
    call = says(provider, calls=[("a", "camera", {})])
    server.play(says(provider), malformed, call, says(provider, "Nice."))
    assert (await agent_on(server, provider, tools=[camera]).run("Look.")).output == "Nice."
    assert_roles_take_turns(server)
    assert "image_url" in json.dumps(server.bodies[-1])


@pytest.mark.parametrize("provider", STRICT)
async def test_a_history_in_any_order_of_roles_is_sent_whole(provider, server):
    said = [("assistant", "Welcome."), ("assistant", "Ask me."), ("user", "First.")]
    server.play(says(provider, "Hi."))
    chat = agent_on(server, provider).chat([{"role": role, "content": text} for role, text in said])
    await chat.send(["Second.", Media(b"pixels", "image/png")])
    assert_roles_take_turns(server)
    assert all(word in json.dumps(server.bodies) for word in ("Welcome.", "Ask me.", "First.", "Second.", "image_url"))


def ollama(*replies, context=4096, repeats_tools=True):
    """Like Ollama, it drops the oldest messages that do not fit, and cuts a last one that is too long by itself."""

    def answer(body):
        sizes = [len(str(message["content"])) // 4 + 5 for message in body["messages"]]
        tools = len(json.dumps(body.get("tools"))) // 4 * (repeats_tools or body["messages"][-1]["role"] == "user")
        while len(sizes) > 1 and tools + sum(sizes) > context:
            del sizes[0]
        read = tools + sum(sizes) if tools + sum(sizes) <= context else context // 2 + 2
        answer.saw_all = read == tools + sum(sizes) and len(sizes) == len(body["messages"])
        turn = sum(message["role"] == "assistant" for message in body["messages"])
        return says("ollama", *replies[turn], usage=(read, 5))

    return answer


def read(words: int) -> str:
    return "the cat sat upon a mat " * (words // 6)


@pytest.mark.parametrize("prompt", [read(5000), "汉字" * 9000, "x" * 30_000], ids=["words", "chinese", "one word"])
async def test_a_prompt_that_ollama_cut_is_an_error_that_names_the_setting(prompt, server):
    server.play(ollama(["A guess."]))
    with pytest.raises(ProviderError, match="OLLAMA_CONTEXT_LENGTH") as raised:
        await agent_on(server, "ollama").run(prompt)
    assert raised.value.kind == "overflow"


@pytest.mark.parametrize("sizes", [[9000], [1500, 1500, 1500], [600] * 8])
async def test_results_that_push_the_task_out_of_ollamas_context_are_shrunk(sizes, server):
    answer = ollama(*(["", [("a", "read", {"words": size + n})]] for n, size in enumerate(sizes)), ["Done."])
    server.play(answer)
    assert (await agent_on(server, "ollama", tools=[read]).run("Read it all.")).output == "Done."
    assert answer.saw_all


@pytest.mark.parametrize("repeats_tools", [True, False])
async def test_a_long_prompt_that_fits_ollamas_context_is_left_alone(repeats_tools, server):
    def described(words: int) -> str:
        return read(words)

    described.__doc__ = read(3000)
    calls = (["", [("a", "described", {"words": size})]] for size in (60, 9000))
    server.play(ollama(*calls, ["Done."], context=32768, repeats_tools=repeats_tools))
    assert (await agent_on(server, "ollama", tools=[described]).run(read(3000))).ok
    assert len(server.received) == 3


async def test_a_long_task_that_ollama_dropped_whole_for_a_short_result_is_noticed(server):
    server.play(ollama(["", [("a", "read", {"words": 300})]], ["A guess."]))
    with pytest.raises(ProviderError, match="OLLAMA_CONTEXT_LENGTH"):
        await agent_on(server, "ollama", tools=[read]).run(read(4170))


def table(rows):
    """Each row is six tokens at the least, and nine where every digit is one."""
    return "".join(f"{100 + row % 900},{10 + row % 90},{row % 10}\n" for row in range(rows))


@pytest.mark.parametrize(("rows", "tokens_read"), [(600, 4096), (900, 3900)])
async def test_a_table_of_numbers_that_ollama_cut_is_noticed(rows, tokens_read, server):
    server.play(says("ollama", "A guess.", usage=(tokens_read, 5)))
    with pytest.raises(ProviderError, match="OLLAMA_CONTEXT_LENGTH"):
        await agent_on(server, "ollama").run(table(rows))


async def test_a_table_of_numbers_that_ollama_read_whole_is_left_alone(server):
    server.play(says("ollama", "Done.", usage=(600 * 6, 5)))
    assert (await agent_on(server, "ollama").run(table(600))).ok


async def test_counts_that_a_proxy_makes_up_are_not_taken_for_a_cut(server):
    server.play(says("ollama", calls=[("a", "read", {"words": 6})]), says("ollama", "Done."))
    assert (await agent_on(server, "ollama", tools=[read]).run(read(5000))).ok


def paused(text, token, prompt_tokens=20):
    candidate = {"content": {"parts": [{"text": text}]}, "finishReason": "CONTINUATION", "continuationToken": token}
    usage = {"promptTokenCount": prompt_tokens, "candidatesTokenCount": 5}
    return sse({"candidates": [candidate], "usageMetadata": usage})


async def test_a_reply_that_gemini_pauses_is_continued_and_every_part_is_billed(server):
    server.play(paused("One, ", "dG9r"), paused("two, ", "ZW4="), says("gemini", "three."))
    result = await agent_on(server, "gemini").run("Count.")
    assert (result.output, result.turns, result.usage.total_tokens) == ("One, two, three.", 1, 75)
    assert [body.get("continuationToken") for body in server.bodies] == [None, "dG9r", "ZW4="]
    assert server.bodies[0]["contents"] == server.bodies[2]["contents"]


async def test_continuing_never_costs_more_than_the_request_could_have(server):
    server.play(paused("More. ", "dG9r", prompt_tokens=400))
    result = await agent_on(server, "gemini", max_tokens=1000).run("Count.")
    assert (result.status, result.text) == ("truncated", "More. " * 3)
    assert result.usage.total_tokens <= 400 + 1000
