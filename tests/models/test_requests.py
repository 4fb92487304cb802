"""What each provider is sent."""

import base64
import itertools
import json
import re

import pytest

from checkrein import Agent, Media, SetupError, tool
from checkrein._base.portable_schema import portable_schema
from checkrein.loop.settings import Settings
from checkrein.models.http_model import HttpModel
from checkrein.models.providers import PROVIDERS as TABLE
from tests.support.server import failure
from tests.support.vendor_types import check_request
from tests.support.wire import DIALECTS, PROVIDERS, agent_on, calls_in, chunk, fragment, objects, results_in, says, sse

PNG = Media(b"\x89PNG pixels", "image/png")
PNG_64 = base64.b64encode(PNG.data).decode()
ADD = [("functions.add:0", "add", {"a": 1, "b": 2})]


async def sent(server, model, prompt="Go.", **settings):
    provider = model.partition("/")[0]
    server.play(says(provider, "Hi."))
    await agent_on(server, model, **settings).run(prompt)
    check_request(provider, server.bodies[0])
    return server.bodies[0]


def holds(body, **fields):
    return any(fields.items() <= item.items() for item in objects(body))


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_every_setting_reaches_every_provider(provider, server, add):
    stops = [] if PROVIDERS[provider] == "responses" else ["END"]
    settings = {"system": "Be brief.", "max_tokens": 77, "temperature": 0, "stop_sequences": stops}
    models = {"anthropic": "anthropic/claude-sonnet-4-6", "openai": "openai/gpt-5.4", "openrouter": "openrouter/m"}
    model = models.get(provider, provider)
    body = await sent(server, model, tools=[add], tool_choice="none", **settings)
    expected = {
        "messages": {"max_tokens": 77, "stop_sequences": stops, "tool_choice": {"type": "none"}},
        "responses": {"max_output_tokens": 77, "tool_choice": "none", "store": False},
        "chat": {"max_tokens": 77, "stop": stops, "tool_choice": "none"},
        "gemini": {"maxOutputTokens": 77, "stopSequences": stops},
    }[PROVIDERS[provider]]
    assert holds(body, temperature=0, **expected)
    assert "Be brief." in json.dumps(body)
    assert holds(body, name="add", description="Add two numbers.")
    assert ("stream_options" in body) == (PROVIDERS[provider] == "chat" and provider != "mistral")


@pytest.mark.parametrize(
    ("model", "budget", "expected"),
    [
        ("anthropic/claude-sonnet-5", None, {"thinking": {"type": "adaptive", "display": "summarized"}}),
        ("anthropic/claude-opus-4-7", 20000, {"output_config": {"effort": "high"}, "max_tokens": 28192}),
        ("anthropic/claude-sonnet-4-6", 2000, {"thinking": {"type": "enabled", "budget_tokens": 2000}}),
        ("anthropic/claude-haiku-4-5", None, {"thinking": {"type": "enabled", "budget_tokens": 4096}}),
        ("anthropic/claude-haiku-4.5", None, {"thinking": {"type": "enabled", "budget_tokens": 4096}}),
        ("anthropic/claude-sonnet-4.6", 2000, {"thinking": {"type": "enabled", "budget_tokens": 2000}}),
        ("anthropic/claude-sonnet-4-20250514", None, {"type": "enabled", "budget_tokens": 4096}),
        ("openai/gpt-5.6", 1000, {"reasoning": {"effort": "low", "summary": "auto"}}),
        ("xai/grok-4.7", None, {"effort": "medium"}),
        ("gemini/gemini-2.5-flash", 128, {"includeThoughts": True, "thinkingBudget": 128}),
        ("gemini/gemini-3.6-flash", 30000, {"includeThoughts": True, "thinkingLevel": "HIGH"}),
        ("deepseek/deepseek-flash", None, {"thinking": {"type": "enabled"}}),
        ("mistral/mistral-medium-latest", None, {"reasoning_effort": "high"}),
        ("mistral/magistral-medium-latest", None, {"reasoning_effort": "high"}),
        ("groq/openai/gpt-oss-120b", None, {"reasoning_effort": "medium"}),
    ],
)
async def test_thinking_is_asked_for_in_each_models_way_and_with_tools(model, budget, expected, server, add):
    body = await sent(server, model, tools=[add], extended_thinking=True, thinking_budget=budget)
    assert holds(body, **expected)
    assert body["tools"]


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("openai", {"stop_sequences": ["END"]}),
        ("deepseek", {"extended_thinking": True, "tool_choice": "required"}),
        ("anthropic/claude-haiku-4-5", {"extended_thinking": True, "tool_choice": "required"}),
        ("anthropic/claude-haiku-4-5", {"thinking_budget": 100}),
        ("anthropic", {"temperature": 0}),
        *(
            (f"{route}/claude-{name}", settings)
            for route in ("anthropic", "openai/anthropic", "openai-compatible/anthropic")
            for name, settings in (("opus-4.7", {"temperature": 0}), ("sonnet-5.5", {"tool_choice": "required"}))
        ),
        ("anthropic/us.anthropic.claude-opus-4-7-v1", {"temperature": 1}),
        ("anthropic/claude-haiku-4-5", {"temperature": 1.5}),
        ("anthropic/claude-haiku-4-5", {"temperature": 0, "extended_thinking": True}),
        *(
            (f"anthropic/claude-{name}", {"tool_choice": "required"})
            for name in ("sonnet-5-6", "opus-5-5", "fable-5-1")
        ),
        *((f"openai/{name}", {"temperature": 0}) for name in ("gpt-6.2-sol", "gpt-5-mini", "gpt-5.4-pro", "o3")),
        ("openai/gpt-5.4", {"temperature": 0, "extended_thinking": True}),
        ("gemini/gemini-2.5-flash-lite", {"thinking_budget": 200}),
        ("gemini", {"thinking_budget": 500, "max_tokens": 500}),
        ("gemini", {"thinking_budget": 500, "extended_thinking": False}),
    ],
)
def test_settings_that_a_model_cannot_honour_are_refused(model, settings, add):
    with pytest.raises(SetupError):
        Agent(model, tools=[add], **settings)


@pytest.mark.parametrize("provider", [*DIALECTS, "deepseek"])
async def test_required_forces_the_first_turn_only(provider, server, add):
    server.play(says(provider, calls=ADD), says(provider, "3"))
    model = "anthropic/claude-sonnet-5" if provider == "anthropic" else provider
    await agent_on(server, model, tools=[add], tool_choice="required").run("Add.")
    forced = [bool(re.search('"(tool_choice|toolConfig)"', json.dumps(body))) for body in server.bodies]
    assert forced == [True, False]
    assert holds(server.bodies[0], thinking={"type": "disabled"}) == (provider == "deepseek")


async def test_qwen_on_groq_is_asked_to_think_with_its_one_level(server):
    server.play(says("groq", "Hi."))
    await agent_on(server, "groq/qwen/qwen3-32b", extended_thinking=True).run("Go.")
    assert server.bodies[0]["reasoning_effort"] == "default"


@pytest.mark.parametrize(("temperature", "version"), [(None, "2026-10-21"), (0, "2023-06-01")])
async def test_a_temperature_goes_with_the_version_of_anthropics_api_that_takes_it(temperature, version, server):
    body = await sent(server, "anthropic/claude-haiku-4-5", temperature=temperature)
    assert (body.get("temperature"), server.received[0].headers["anthropic-version"]) == (temperature, version)


@pytest.mark.parametrize(("model", "as_item"), [("openai", True), ("openai/gpt-5.6", False), ("xai", False)])
async def test_the_system_prompt_leads_the_input_where_instructions_are_not_cached(model, as_item, server):
    body = await sent(server, model, system="Be brief.")
    assert (body["input"][0] == {"role": "developer", "content": "Be brief."}) == as_item
    assert ("instructions" in body) != as_item


@pytest.mark.parametrize("settings", [{}, {"extended_thinking": True}, {"thinking_budget": 5000}])
async def test_groqs_default_cap_leaves_room_for_a_prompt_on_the_free_plan(settings, server):
    assert settings.get("thinking_budget", 4000) < (await sent(server, "groq", **settings))["max_tokens"] < 6500


@pytest.mark.parametrize(("model", "budget"), [("2.5-flash", 128), ("2.5-flash-lite", 0), ("3.6-flash", None)])
async def test_gemini_is_told_to_stop_thinking_with_the_smallest_budget_that_it_takes(model, budget, server):
    body = await sent(server, f"gemini/gemini-{model}", extended_thinking=False)
    assert body["generationConfig"].get("thinkingConfig", {}).get("thinkingBudget") == budget


@pytest.mark.parametrize(
    ("model", "settings", "marked"),
    [
        ("anthropic/claude-sonnet-5", {}, ["Be brief.", "3"]),
        ("anthropic/claude-sonnet-5", {"prompt_cache": False}, []),
        ("qwen/qwen3", {}, []),
    ],
)
async def test_claude_behind_openrouter_gets_cache_marks(model, settings, marked, server, add):
    server.play(says("ollama", calls=ADD), says("ollama", "Three."))
    await agent_on(server, f"openai-compatible/{model}", system="Be brief.", tools=[add], **settings).run("Add.")
    assert [item["text"] for item in objects(server.bodies[1]) if "cache_control" in item] == marked


@pytest.mark.parametrize(
    ("model", "uncapped"),
    [
        *((model, True) for model in ("xai", "openai-compatible/x-ai/grok-4.3", "openai-compatible/qwen3.5-plus")),
        *((model, False) for model in ("xai/grok-4.20-non-reasoning", "openai", "ollama/qwen3")),
    ],
)
def test_a_model_says_how_much_reasoning_it_can_bill_beyond_its_cap(model, uncapped):
    tokens = HttpModel(model, Settings(base_url="http://127.0.0.1")).uncapped_tokens
    assert tokens > 80_000 if uncapped else tokens == 0


async def test_anthropic_caches_the_shared_start_and_the_conversation_unless_told_not_to(server, add):
    body = await sent(server, "anthropic", system="Be brief.", tools=[add])
    assert [item["text"] for item in objects(body) if "cache_control" in item] == ["Be brief.", "Go."]
    assert "cache_control" in (await sent(server, "anthropic", tools=[add]))["tools"][0]
    assert "cache_control" not in json.dumps(await sent(server, "anthropic", system="Hi.", prompt_cache=False))


@pytest.mark.parametrize("provider", ["openai", "mistral"])
async def test_runs_of_one_agent_share_a_cache_key(provider, server):
    keys = [
        (await sent(server, provider, prompt, system=system))["prompt_cache_key"]
        for system, prompt in ["a1", "a2", "b1"]
    ]
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.parametrize("provider", DIALECTS)
async def test_images_in_a_prompt_are_sent(provider, server, tmp_path):
    (path := tmp_path / "PHOTO.PNG").write_bytes(PNG.data)
    body = json.dumps(
        await sent(server, provider, ["What is it?", path, Media.from_url("https://img.example/a.jpg?x=1")])
    )
    assert PNG_64 in body
    assert "https://img.example/a.jpg?x=1" in body


@pytest.mark.parametrize("provider", ["anthropic", "openai", "gemini"])
async def test_a_pdf_in_a_prompt_is_sent(provider, server):
    assert "application/pdf" in json.dumps(await sent(server, provider, [Media(b"%PDF", "application/pdf")]))


async def test_an_image_in_a_prompt_for_a_model_that_cannot_see_is_refused(server):
    with pytest.raises(SetupError, match="does not take image/png"):
        await agent_on(server, "groq").run(["What is it?", PNG])


def camera():
    return ["A photo and a sound.", PNG, Media(b"RIFF", "audio/x-rare")]


@pytest.mark.parametrize("model", [*PROVIDERS, "gemini/gemini-2.5-flash"])
async def test_a_tools_media_reaches_a_model_that_takes_it_and_always_the_result(model, server):
    provider = model.partition("/")[0]
    server.play(says(provider, calls=[("a", "camera", {}), ("b", "camera", {})]), says(provider, "Nice."))
    result = await agent_on(server, model, tools=[camera]).run("Look.")
    check_request(provider, server.bodies[1])
    body = json.dumps(server.bodies[1])
    assert body.count(PNG_64) == (0 if provider == "groq" else 2)
    assert ("(audio/x-rare) is not shown" in body) == (provider != "gemini")
    assert [media.mime_type for media in result.media] == ["image/png", "audio/x-rare"] * 2


def linker(url):
    return tool(lambda: Media.from_url(url), name="link")


@pytest.mark.parametrize("provider", [*DIALECTS, "xai", "mistral"])
@pytest.mark.parametrize(("url", "is_image"), [("https://img.example/a.png", True), ("file:///photos/a.png", False)])
async def test_a_web_address_of_an_image_from_a_tool_is_sent_as_an_image(provider, url, is_image, server):
    server.play(says(provider, calls=[("a", "link", {})]), says(provider, "Nice."))
    await agent_on(server, provider, tools=[linker(url)]).run("Look.")
    check_request(provider, body := server.bodies[1])
    assert any(holds(body, **{key: url}) for key in ("url", "image_url", "fileUri")) == is_image
    assert f"is at {url}" in json.dumps(results_in(body))


@pytest.mark.parametrize("words", ["Unable to download the file.", "Cannot fetch content from the provided URL."])
async def test_an_image_that_the_provider_cannot_fetch_is_sent_again_as_its_address(words, server):
    server.play(says("anthropic", calls=[("a", "link", {})]), failure(400, words), says("anthropic", "A link."))
    assert (await agent_on(server, "anthropic", tools=[linker("https://img.example/a.png")]).run("Look.")).ok
    assert [holds(body, type="image") for body in server.bodies] == [False, True, False]


async def test_a_model_that_turns_out_not_to_take_images_gets_a_note_instead(server):
    refusal = failure(500, "image input is not supported")
    server.play(says("ollama", calls=[("a", "camera", {})]), refusal, says("ollama", "I cannot see."))
    result = await agent_on(server, "ollama", tools=[camera]).run("Look.")
    assert (result.ok, result.media[0]) == (True, PNG)
    assert [PNG_64 in json.dumps(body) for body in server.bodies] == [False, True, False]


@pytest.mark.parametrize(("first", "second"), list(itertools.permutations([*DIALECTS, "mistral", "deepseek"], 2)))
async def test_a_history_moves_between_providers(first, second, server, add):
    server.play(
        says(first, calls=[*ADD, ("functions.add:0", "add", {"a": 2, "b": 1})], thinking="private"),
        says(first, "3"),
        says(second, "Yes."),
    )
    history = (await agent_on(server, first, tools=[add]).run("Add.")).messages
    await agent_on(server, second, tools=[add]).chat(json.loads(json.dumps(history))).send("Sure?")
    body = server.bodies[2]
    check_request(second, body)
    ids = [call_id for call_id, _, _ in calls_in(body)]
    assert results_in(body) == [(ids[0], "3"), (ids[1], "3")]
    assert ids[0] != ids[1]
    assert all(re.fullmatch("[a-zA-Z0-9]{9}", call_id) for call_id in ids)
    assert not re.search("SIGNED|private", json.dumps(body))
    assert holds(body, reasoning_content="") == (second == "deepseek")
    assert holds(body, thoughtSignature=base64.b64encode(b"skip_thought_signature_validator").decode()) == (
        second == "gemini"
    )


async def test_reasoning_goes_back_to_a_compatible_server_in_the_fields_it_came_in(server, add):
    details, extra = [{"type": "reasoning.encrypted", "data": "x"}], {"google": {"thought_signature": "y"}}
    call = fragment('{"a": 1, "b": 2}', "add", id="a", index=0, extra_content=extra)
    server.play(sse(chunk(reasoning="hm", reasoning_details=details), call, chunk("stop")), says("ollama", "3"))
    await agent_on(server, tools=[add]).run("Add.")
    assert holds(server.bodies[1], reasoning="hm", reasoning_details=details)
    assert holds(server.bodies[1], id="a", extra_content=extra)


async def test_mistral_gets_its_thinking_chunks_back(server):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "hm"}], "signature": "s"}
    server.play(sse(chunk(content=[thought]), chunk(content="One."), chunk("stop")))
    chat = agent_on(server, "mistral").chat()
    await chat.send("Go.")
    await chat.send("Again.")
    assert server.bodies[1]["messages"][1]["content"] == [thought, {"type": "text", "text": "One."}]


@pytest.mark.parametrize("provider", DIALECTS)
async def test_a_reply_cut_off_while_thinking_does_not_spoil_the_next_send(provider, server):
    server.play(says(provider, thinking="private", cut_off=True), says(provider, "Hi."))
    chat = agent_on(server, provider).chat()
    await chat.send("Go.")
    await chat.send("Again.")
    assert not re.search('private|"assistant"|"model", "parts"', json.dumps(server.bodies[1]))


@pytest.mark.parametrize("name", ["files/read", "9lives", "é", "x" * 70])
async def test_a_tool_is_offered_under_a_name_that_every_provider_takes(name, server):
    def call_it(body):
        return says("gemini", calls=[("a", body["tools"][0]["functionDeclarations"][0]["name"], {})])

    server.play(call_it, says("gemini", "Done."))
    await agent_on(server, "gemini", tools=[tool(lambda: "ran", name=name)]).run("Go.")
    assert re.fullmatch("[a-zA-Z_][a-zA-Z0-9_-]{0,63}", calls_in(server.bodies[1])[0][1])
    assert results_in(server.bodies[1]) == [("a", "ran")]


@pytest.mark.parametrize(
    ("schema", "properties"),
    [
        ({"type": "object"}, {}),
        ({"$schema": "x", "properties": {"const": {"type": "array"}}}, {"const": {"type": "array", "items": {}}}),
        ({"$ref": "#/$defs/A", "$defs": {"A": {"properties": {"a": {"const": 1}}}}}, {"a": {"enum": [1]}}),
        (
            {"oneOf": [{"properties": {"k": {"const": 1}, "a": {}}}, {"properties": {"k": {"const": 2}}}]},
            {"k": {"anyOf": [{"enum": [1]}, {"enum": [2]}]}, "a": {}},
        ),
    ],
)
def test_a_schema_is_adapted_in_a_copy(schema, properties):
    before = json.dumps(schema)
    adapted = portable_schema(schema)
    assert (adapted["type"], adapted["properties"]) == ("object", properties)
    assert not adapted.keys() & {"$schema", "$ref", "oneOf"}
    assert json.dumps(schema) == before


@pytest.mark.parametrize("provider", [row.name for row in TABLE if row.hosted])
async def test_every_default_model_has_a_price(provider, server):
    server.play(says(provider, "Hi."))
    assert (await agent_on(server, provider).run("Go.")).cost_usd > 0


async def test_cache_reads_and_writes_are_priced_at_their_own_rates(server):
    usage = {"input_tokens": 100, "cache_read_input_tokens": 1000, "cache_creation_input_tokens": 10}
    server.play(says("anthropic", "Hi.").replace('"input_tokens": 20', json.dumps(usage)[1:-1]))
    listed = await agent_on(server, "anthropic/claude-sonnet-4-5").run("Go.")
    assert (listed.usage.input_tokens, listed.usage.cached_input_tokens) == (1110, 1000)
    assert listed.cost_usd == pytest.approx((100 * 3 + 1000 * 0.3 + 10 * 3.75 + 5 * 15) / 1e6)
    own = await agent_on(server, "anthropic", price={"input": 2, "output": 4, "cached_input": 1}).run("Go.")
    assert own.cost_usd == pytest.approx((110 * 2 + 1000 + 5 * 4) / 1e6)


@pytest.mark.parametrize("model", ["openai-compatible/gpt-4o", "groq/no-such-model"])
async def test_no_price_is_invented(model, server):
    server.play(says("groq", "Hi."))
    assert (await agent_on(server, model).run("Go.")).cost_usd is None


@pytest.mark.parametrize("provider", DIALECTS)
async def test_a_long_chat_sends_what_a_new_chat_with_its_history_would(provider, server, add):
    agent = agent_on(server, provider, tools=[add])
    chat = agent.chat()
    for prompt in (["One.", PNG], "Two."):
        server.play(says(provider, "Adding.", ADD, thinking="Hm."), says(provider, "Three."))
        await chat.send(prompt)
        chat.push_message({"role": "user", "content": "By the way."})
    server.play(says(provider, "Hi."))
    for either in (agent.chat(history=chat.history), chat):
        await either.send("Last.")
    assert server.bodies[0] == server.bodies[1]
