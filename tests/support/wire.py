"""Streams in each of the four dialects, and readers for the requests that follow them."""

import json

from checkrein import Agent

# One provider for each dialect, then the rest.
DIALECTS = {"anthropic": "messages", "openai": "responses", "gemini": "gemini", "openai-compatible": "chat"}
PROVIDERS = (
    DIALECTS | {"xai": "responses"} | dict.fromkeys(["mistral", "groq", "deepseek", "ollama", "openrouter"], "chat")
)
KEY = "key-0123456789abcdef"


def agent_on(server, provider="openai-compatible", **settings):
    model = provider if provider in PROVIDERS and provider not in ("ollama", "openai-compatible") else f"{provider}/m"
    return Agent(provider if "/" in provider else model, **{"base_url": server.url, "api_key": KEY} | settings)


def sse(*frames):
    lines = []
    for frame in frames:
        name = f"event: {frame['type']}\n" if isinstance(frame, dict) and "type" in frame else ""
        lines.append(f"{name}data: {frame if isinstance(frame, str) else json.dumps(frame)}\n\n")
    return "".join(lines)


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def fragment(arguments, name=None, **fields):
    return chunk(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


def says(provider, text="", calls=(), *, thinking="", cut_off=False, usage=(20, 5)):
    """A whole reply. `calls` are (id, name, arguments)."""
    return sse(*frames(provider, text, calls, thinking=thinking, cut_off=cut_off, usage=usage))


def begins(provider, text):
    """A reply that stops, with no end marker, after its text."""
    found = frames(provider, text)
    return sse(*found[: 1 + max(i for i, frame in enumerate(found) if text in json.dumps(frame))])


def frames(provider, text="", calls=(), *, thinking="", cut_off=False, usage=(20, 5)):
    build = {"chat": _chat, "messages": _messages, "responses": _responses, "gemini": _gemini}[PROVIDERS[provider]]
    return list(build(text, calls, thinking, cut_off, usage))


def _chat(text, calls, thinking, cut_off, usage):
    yield chunk(role="assistant", reasoning_content=thinking)
    yield chunk(content=text)
    for index, (call_id, name, arguments) in enumerate(calls):
        yield fragment(json.dumps(arguments), name, id=call_id, index=index)
    yield chunk("length" if cut_off else "tool_calls" if calls else "stop")
    yield {"choices": [], "usage": {"prompt_tokens": usage[0], "completion_tokens": usage[1]}}
    yield "[DONE]"


def _messages(text, calls, thinking, cut_off, usage):
    yield {"type": "message_start", "message": {"usage": {"input_tokens": usage[0], "output_tokens": 1}}}
    blocks = []
    if thinking:
        deltas = [{"type": "thinking_delta", "thinking": thinking}, {"type": "signature_delta", "signature": "SIGNED"}]
        blocks.append(({"type": "thinking", "thinking": ""}, deltas))
    if text:
        blocks.append(({"type": "text", "text": ""}, [{"type": "text_delta", "text": text}]))
    for call_id, name, arguments in calls:
        deltas = [{"type": "input_json_delta", "partial_json": json.dumps(arguments)}]
        blocks.append(({"type": "tool_use", "id": call_id, "name": name, "input": {}}, deltas))
    for index, (block, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    reason = "max_tokens" if cut_off else "tool_use" if calls else "end_turn"
    yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": usage[1]}}
    yield {"type": "message_stop"}


def _responses(text, calls, thinking, cut_off, usage):
    if thinking:
        summary = [{"type": "summary_text", "text": thinking}]
        item = {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": "SIGNED"}
        yield {"type": "response.output_item.done", "output_index": 0, "item": item}
    yield {"type": "response.output_text.delta", "output_index": 1, "delta": text}
    for index, (call_id, name, arguments) in enumerate(calls, 2):
        item = {"type": "function_call", "call_id": call_id, "name": name, "arguments": json.dumps(arguments)}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    response = {"usage": {"input_tokens": usage[0], "output_tokens": usage[1]}}
    yield {"type": "response.incomplete" if cut_off else "response.completed", "response": response}


def _gemini(text, calls, thinking, cut_off, usage):
    parts = [{"text": thinking, "thought": True}, {"text": text}]
    for index, (call_id, name, arguments) in enumerate(calls):
        signature = {"thoughtSignature": "SIGNED00"} if thinking and not index else {}
        parts.append({"functionCall": {"id": call_id, "name": name, "args": arguments}, **signature})
    yield {"candidates": [{"content": {"role": "model", "parts": parts}}]}
    yield {
        "candidates": [{"finishReason": "MAX_TOKENS" if cut_off else "STOP"}],
        "usageMetadata": {"promptTokenCount": usage[0], "candidatesTokenCount": usage[1]},
    }


def objects(data):
    """Every JSON object in a body, outermost first."""
    if isinstance(data, dict):
        yield data
    for child in data.values() if isinstance(data, dict) else data if isinstance(data, list) else ():
        yield from objects(child)


def calls_in(body):
    """The (id, name, arguments) of each call in a request of any dialect."""
    found = []
    for item in objects(body.get("messages") or body.get("input") or body.get("contents")):
        if item.get("type") == "tool_use":
            found.append((item["id"], item["name"], item["input"]))
        elif item.get("type") == "function_call":
            found.append((item["call_id"], item["name"], json.loads(item["arguments"])))
        elif "function" in item:
            found.append((item["id"], item["function"]["name"], json.loads(item["function"]["arguments"])))
        elif call := item.get("functionCall"):
            found.append((call.get("id"), call["name"], call.get("args", {})))
    return found


def results_in(body):
    """The (id, content) of each tool result in a request of any dialect."""
    found = []
    for item in objects(body):
        if call_id := item.get("tool_use_id") or item.get("tool_call_id"):
            found.append((call_id, item["content"]))
        elif item.get("type") == "function_call_output":
            found.append((item["call_id"], item["output"]))
        elif result := item.get("functionResponse"):
            found.append((result.get("id"), *result["response"].values()))
    return found


def tools_in(body):
    """Each offered tool's schema, by name, in a request of any dialect."""
    keys = ("parameters", "input_schema", "parametersJsonSchema")
    return {item["name"]: item[key] for item in objects(body.get("tools")) for key in keys if key in item}
