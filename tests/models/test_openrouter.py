"""What OpenRouter adds to Chat Completions."""

import pytest

from checkrein import Agent
from tests.support.wire import KEY, agent_on, chunk, fragment, objects, says, sse


def billed(**usage):
    return sse(chunk("stop", content="Hi."), {"usage": {"prompt_tokens": 1000, "completion_tokens": 100, **usage}})


async def test_its_key_chooses_it_and_goes_to_no_other_server(server, monkeypatch):
    monkeypatch.setenv("OPENROUTER_API_KEY", KEY)
    assert Agent().model == "openrouter/anthropic/claude-sonnet-5.6"
    server.play(says("openrouter", "Hi."))
    await Agent("openrouter/openai/gpt-5", base_url=server.url).run("Go.")
    assert (server.bodies[0]["model"], server.received[0].headers.get("authorization")) == ("openai/gpt-5", None)


@pytest.mark.parametrize(
    ("model", "settings", "usage", "cost"),
    [
        ("openai/gpt-5", {}, {}, 0.00225),
        ("openai/gpt-5", {}, {"cost": 0.5}, 0.5),
        ("new/unlisted", {}, {"cost": 0.5}, 0.5),
        ("new/unlisted", {}, {"cost": -1}, None),
        ("openai/gpt-5", {}, {"cost": 0.1, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}}, 2.1),
        ("openai/gpt-5", {"price": {"input": 1, "output": 0}}, {"cost": 0.5}, 0.001),
    ],
)
async def test_the_cost_is_your_price_or_its_bill_or_the_listed_price(model, settings, usage, cost, server):
    server.play(billed(**usage))
    assert (await agent_on(server, f"openrouter/{model}", **settings).run("Go.")).cost_usd == pytest.approx(cost)


@pytest.mark.parametrize(("model", "marks"), [("anthropic/claude-sonnet-5", 2), ("openai/gpt-5", 0)])
async def test_only_claude_gets_cache_marks(model, marks, server):
    server.play(billed())
    await agent_on(server, f"openrouter/{model}", system="Be brief.").run("Go.")
    assert sum("cache_control" in item for item in objects(server.bodies[0])) == marks


async def test_streamed_reasoning_goes_back_as_whole_signed_blocks(server, add):
    kind = {"type": "reasoning.text", "index": 0}
    thoughts = [chunk(reasoning=text, reasoning_details=[kind | {"text": text}]) for text in ("Add ", "them.")]
    signed = chunk(reasoning_details=[kind | {"signature": "SIGNED"}])
    server.play(sse(*thoughts, signed, fragment('{"a":1,"b":2}', "add", id="a"), chunk("tool_calls")), billed())
    result = await agent_on(server, "openrouter", tools=[add], extended_thinking=True).run("Go.")
    assert (result.thinking, server.bodies[0]["reasoning"]) == ("Add them.", {"effort": "medium"})
    assert server.bodies[1]["messages"][1]["reasoning_details"] == [kind | {"text": "Add them.", "signature": "SIGNED"}]
