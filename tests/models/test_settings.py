"""Each model setting is sent in the vendor's form, or refused when the agent is built."""

from contextlib import asynccontextmanager

import anthropic
import openai
import pytest

from checkrein import Agent, Mock, OpenToolset, ProviderError, ReplayMismatch, SetupError, Toolset
from tests.support.server import failure
from tests.support.vendor_types import check_request
from tests.support.wire import DIALECTS, KEY, agent_on, objects, says

CLAUDE, GPT = "anthropic/claude-sonnet-4-6", "openai/gpt-5.4"
FUNCTION = {"type": "function", "function": {"name": "add"}}
TOKEN = "gateway-token-0123456789"


async def sent(server, model, **settings):
    server.play(says(model.partition("/")[0], "Hi."))
    assert (await agent_on(server, model, **settings).run("Go.")).output == "Hi."
    return server.bodies[0]


@pytest.mark.parametrize(
    ("model", "settings", "fields"),
    [
        *((model, {"top_p": 0.5}, {"top_p": 0.5}) for model in (CLAUDE, GPT, "groq", "openrouter/qwen/qwen3")),
        ("gemini", {"top_p": 0.5, "seed": 0}, {"topP": 0.5, "seed": 0}),
        ("ollama", {"seed": 0}, {"seed": 0}),
        ("mistral", {"seed": 7}, {"random_seed": 7}),
        ("openrouter", {"seed": 7}, {"seed": 7, "provider": {"require_parameters": True}}),
        ("anthropic", {"reasoning_effort": "max"}, {"output_config": {"effort": "max"}}),
        ("anthropic", {"reasoning_effort": "none"}, {"thinking": {"type": "disabled"}}),
        (GPT, {"reasoning_effort": "none", "temperature": 0}, {"reasoning": {"effort": "none"}}),
        (GPT, {"reasoning_effort": "HIGH", "extended_thinking": True}, {"effort": "high", "summary": "auto"}),
        ("gemini", {"reasoning_effort": "low"}, {"thinkingConfig": {"thinkingLevel": "LOW"}}),
        ("groq", {"reasoning_effort": "low"}, {"reasoning_effort": "low"}),
        ("deepseek", {"reasoning_effort": "max"}, {"reasoning_effort": "max", "thinking": {"type": "enabled"}}),
        ("deepseek", {"reasoning_effort": "none"}, {"thinking": {"type": "disabled"}}),
        ("openrouter", {"reasoning_effort": "low"}, {"reasoning": {"effort": "low"}}),
        ("openrouter", {"thinking_budget": 2000}, {"reasoning": {"max_tokens": 2000}}),
        (CLAUDE, {"parallel_tool_calls": False}, {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}}),
        *((model, {"parallel_tool_calls": False}, {"parallel_tool_calls": False}) for model in (GPT, "mistral")),
        (CLAUDE, {"tool_choice": "add"}, {"tool_choice": {"type": "tool", "name": "add"}}),
        (GPT, {"tool_choice": "add"}, {"tool_choice": {"type": "function", "name": "add"}}),
        ("gemini", {"tool_choice": "add"}, {"mode": "ANY", "allowedFunctionNames": ["add"]}),
        ("deepseek", {"tool_choice": "add"}, {"tool_choice": FUNCTION, "thinking": {"type": "disabled"}}),
    ],
)
async def test_a_setting_is_sent_in_the_vendors_form(model, settings, fields, server, add):
    body = await sent(server, model, tools=[add], **settings)
    check_request(model.partition("/")[0], body)
    assert any(fields.items() <= item.items() for item in objects(body)), body


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        *((model, {"top_p": 0.5}) for model in ("anthropic", "openai", "openrouter")),
        (CLAUDE, {"top_p": 0.5, "temperature": 0}),
        (GPT, {"top_p": 0.5, "reasoning_effort": "low"}),
        *((model, {"seed": 1}) for model in ("anthropic", "openai", "xai", "deepseek")),
        *(
            (model, {"reasoning_effort": "low"})
            for model in ("anthropic/claude-haiku-4-5", "openai/gpt-4.1", "gemini/gemini-2.5-pro", "mistral")
        ),
        ("anthropic", {"reasoning_effort": "minimal"}),
        ("openai", {"reasoning_effort": "low", "thinking_budget": 2000}),
        ("openai", {"reasoning_effort": "low", "extended_thinking": False}),
        ("openai", {"reasoning_effort": "none", "extended_thinking": True}),
        *((model, {"parallel_tool_calls": False}) for model in ("gemini", "deepseek", "ollama/m")),
        *((model, {"tool_choice": "add"}) for model in ("anthropic", "ollama/m")),
        ("deepseek", {"tool_choice": "add", "reasoning_effort": "high"}),
        ("openai", {"tool_choice": "ad"}),
        ("openai", {"extra_headers": {"X-Team": "a\r\nX-Other: b"}}),
        ("openai", {"extra_headers": {"Content-Length": "1"}}),
        ("openai", {"extra_body": {"when": object()}}),
        ("gemini", {"extra_body": {"generationConfig": {"topP": 1}}, "top_p": 0.5}),
    ],
)
def test_a_setting_that_cannot_be_sent_is_refused_by_name(model, settings, add):
    with pytest.raises(SetupError, match=next(iter(settings))):
        Agent(model, tools=[add], **settings)


async def test_top_p_goes_with_the_version_of_anthropics_api_that_takes_it(server):
    await sent(server, CLAUDE, top_p=0.5)
    assert server.received[0].headers["anthropic-version"] == "2023-06-01"


async def test_a_named_tool_is_forced_on_the_first_turn_only(server, add):
    server.play(says("groq", calls=[("a", "add", {"a": 1, "b": 2})]), says("groq", "3"))
    assert (await agent_on(server, "groq", tools=[add], tool_choice="add").run("Go.")).output == "3"
    assert [body.get("tool_choice") for body in server.bodies] == [FUNCTION, None]


async def test_a_named_tool_that_no_toolset_has_stops_the_run_before_a_request(server):
    class Empty(Toolset):
        @asynccontextmanager
        async def open(self, run):
            yield OpenToolset([])

    with pytest.raises(SetupError, match="tool_choice names 'lookup'"):
        await agent_on(server, tools=[Empty()], tool_choice="lookup").run("Go.")
    assert server.bodies == []


async def test_extra_body_joins_our_fields_and_wipes_out_none(server):
    body = await sent(server, "gemini", max_tokens=77, extra_body={"generationConfig": {"topK": 3}, "labels": {}})
    assert (body["generationConfig"], body["labels"]) == ({"maxOutputTokens": 77, "topK": 3}, {})
    extra = {"include": ["message.output_text.logprobs"], "service_tier": "flex"}
    body = await sent(server, "openai", extra_body=extra, limits={"max_cost_usd": 1})
    assert body["include"] == ["reasoning.encrypted_content", "message.output_text.logprobs"]
    assert body["service_tier"] == "flex"


@pytest.mark.parametrize(
    "extra",
    [
        *({name: 10**6} for name in ("max_tokens", "max_output_tokens", "max_completion_tokens", "n_predict", "n")),
        *({name: []} for name in ("model", "models", "tools", "messages", "input", "stream_options", "mcp_servers")),
        {"generationConfig": {"maxOutputTokens": 10**6}},
        {"generationConfig": {"candidate_count": 8}},
        {"generationConfig": None},
        {"generation_config": {"topK": 1}},
        {"options": {"num_predict": -1}},
        {"extra_body": {"max_tokens": 10**6}},
    ],
    ids=str,
)
def test_extra_body_cannot_lift_the_cap_or_swap_the_model(extra):
    with pytest.raises(SetupError, match="extra_body"):
        Agent("gemini", extra_body=extra)


@pytest.mark.parametrize(
    "extra",
    [{"service_tier": "priority"}, {"speed": "fast"}, {"plugins": [{"id": "web"}]}, {"cache_control": {"ttl": "1h"}}],
    ids=str,
)
def test_a_dearer_request_is_refused_only_under_a_ceiling(extra):
    dear = Agent("openai", extra_body=extra, name="dear", description="Helps.")
    with pytest.raises(SetupError, match="max_cost_usd cannot be kept"):
        dear.replace(limits={"max_cost_usd": 1})
    with pytest.raises(SetupError, match="max_cost_usd cannot be kept"):
        Agent(Mock(), tools=[dear], limits={"max_cost_usd": 1})


@pytest.mark.parametrize("provider", DIALECTS)
async def test_extra_headers_are_sent_and_their_credentials_are_secrets(provider, server):
    server.play(failure(400, f"Team research may not use {TOKEN}"))
    agent = agent_on(server, provider, extra_headers={"X-Team": "research", "X-Gateway-Token": TOKEN})
    with pytest.raises(ProviderError, match=r"Team research may not use \[redacted\]"):
        await agent.run("Go.")
    assert {"x-team": "research", "x-gateway-token": TOKEN}.items() <= server.received[0].headers.items()
    assert TOKEN not in repr(agent.settings)


@pytest.mark.parametrize(("model", "client"), [("openai", openai.AsyncOpenAI), ("anthropic", anthropic.AsyncAnthropic)])
async def test_the_extras_also_go_through_a_callers_client(model, client, server):
    server.play(says(model, "Hi."))
    async with client(base_url=server.url, api_key=KEY, default_headers={"X-Team": "a"}) as own:
        await Agent(model, client=own, extra_headers={"x-TEAM": "b"}, extra_body={"metadata": {}}).run("Go.")
    assert (server.received[0].headers["x-team"], server.bodies[0]["metadata"]) == ("b", {})


async def test_an_agent_file_has_the_settings_and_keeps_its_headers_from_another_provider(
    server, tmp_path, monkeypatch
):
    monkeypatch.setenv("GATEWAY_TOKEN", TOKEN)
    (path := tmp_path / "agent.yaml").write_text(
        "model: groq\nseed: 3\nextra_body: {user: u}\nextra_headers:\n  X-Token: ${GATEWAY_TOKEN}\n"
    )
    server.play(says("groq", "Hi."))
    for model in ("groq", "openai-compatible/m"):
        await Agent.from_file(path, model=model, base_url=server.url).run("Go.")
    assert [(it.body["seed"], it.body.get("user"), it.headers.get("x-token")) for it in server.received] == [
        (3, "u", TOKEN),
        (3, None, None),
    ]


async def test_a_replay_compares_the_settings_but_not_the_values_of_headers(server, tmp_path):
    server.play(says("groq", "Hi."))
    settings = {"top_p": 0.5, "seed": 1, "reasoning_effort": "low", "parallel_tool_calls": False}
    settings |= {"extra_body": {"user": "u"}, "extra_headers": {"X-Token": TOKEN}}
    agent = agent_on(server, "groq", journal=tmp_path / "runs.db", **settings)
    await agent.run("Go.", run_id="r")
    agent.export("r", path := tmp_path / "run.json")
    assert TOKEN not in path.read_text()
    assert (await agent.replace(extra_headers={"X-Token": "renewed-0123456789"}).replay(path)).output == "Hi."
    for name in settings:
        with pytest.raises(ReplayMismatch, match=name):
            await agent.replace(**{name: None}).replay(path)
