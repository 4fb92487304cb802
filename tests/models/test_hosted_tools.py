"""Tools that the provider runs, on real streams played back on loopback."""

import asyncio
import json

import genai_prices
import pytest

from checkrein import (
    Agent,
    Citation,
    Hosted,
    HostedStep,
    Message,
    Model,
    ModelRequested,
    ModelResponded,
    ReplayMismatch,
    Reply,
    Request,
    SetupError,
    Text,
    WebSearch,
)
from checkrein.models.http_model import HttpModel
from tests.support.needs import SHARED, require_shared
from tests.support.vendor_types import check_request
from tests.support.wire import DIALECTS, agent_on, frames, objects, says, sse

CLAUDE = "anthropic/claude-sonnet-4-5"
CODE = {"type": "code_execution_20260120", "name": "code_execution"}


def play(server, name, *then):
    """Serve a recording's replies, and give the requests that the provider accepted."""
    require_shared((path := SHARED / "hosted-tools" / f"{name}.json").exists(), "../shared/hosted-tools")
    exchanges = json.loads(path.read_bytes())["exchanges"]
    server.play(*(exchange["body"] for exchange in exchanges), *then)
    return [exchange["request"] for exchange in exchanges]


def calls_of(result):
    replies = [event.message for event in result.events if isinstance(event, ModelResponded)]
    return [(step.name, step.arguments) for reply in replies for step in reply.hosted_calls]


def types_in(message):
    return [block["type"] for block in message["content"]]


def claude_says(*blocks, stop="end_turn", **ended):
    content = {"content": blocks, "stop_reason": stop, "usage": {"input_tokens": 20, "output_tokens": 5}}
    return json.dumps(content | ended)


def search(id, url="https://example.com/"):
    found = {"type": "web_search_result", "url": url, "title": "Example", "encrypted_content": "SEALED"}
    return (
        {"type": "server_tool_use", "id": id, "name": "web_search", "input": {"query": "tea"}},
        {"type": "web_search_tool_result", "tool_use_id": id, "content": [found]},
    )


def citing(text, url="https://example.com/"):
    source = {"url": url, "title": "Example", "cited_text": "Tea is hot.", "encrypted_index": "SEALED"}
    return {"type": "text", "text": text, "citations": [{"type": "web_search_result_location", **source}]}


async def test_claudes_searches_are_recorded_cited_billed_and_sent_back_from_a_history(server):
    play(server, "anthropic-web-search", says("anthropic", "Yes."))
    agent = agent_on(server, "anthropic/claude-sonnet-4-0", tools=[WebSearch(max_uses=3)])
    result = await agent.run("What is the weather?")
    assert server.bodies[0]["tools"] == [{"type": "web_search_20250305", "name": "web_search", "max_uses": 3}]
    assert [(name, list(arguments)) for name, arguments in calls_of(result)] == [("web_search", ["query"])] * 2
    assert result.cost_usd == pytest.approx(22397 * 3e-6 + 637 * 15e-6 + 2 * 0.01)
    assert result.usage.web_searches == 2
    assert result.citations
    assert all(it.url.startswith("https://") and it.title and it.quote for it in result.citations)
    assert result.to_dict()["citations"][0]["url"] == result.citations[0].url

    await agent.chat(json.loads(json.dumps(result.messages))).send("Really?")
    check_request("anthropic", server.bodies[1])
    said = server.bodies[1]["messages"][1]
    assert types_in(said)[:3] == ["thinking", "server_tool_use", "web_search_tool_result"]
    assert {it["url"] for it in objects(said) if "encrypted_index" in it} == {it.url for it in result.citations}


async def test_a_paused_turn_goes_back_as_it_came_across_a_resume_and_replays(server, tmp_path):
    accepted = play(server, "anthropic-pause-turn")
    agent = agent_on(server, CLAUDE, tools=[WebSearch()], journal=tmp_path / "runs.db")
    assert (await agent.replace(max_turns=1).run("Search.", run_id="r")).status == "max_turns_reached"
    result = await agent.resume("r")
    sent = server.bodies[1]["messages"][-1]
    for field in ("id", "tool_use_id", "input", "signature", "encrypted_content", "cache_control"):
        ours, theirs = (
            [it[field] for it in objects(one) if field in it] for one in (sent, accepted[1]["messages"][-1])
        )
        assert ours == theirs
    assert types_in(sent) == types_in(accepted[1]["messages"][-1])
    assert (result.ok, result.turns, result.usage.web_searches, len(calls_of(result))) == (True, 2, 15, 15)

    agent.export("r", path := tmp_path / "run.json")
    again = await agent.replay(path)
    assert (again.output, again.citations, again.cost_usd) == (result.output, result.citations, result.cost_usd)
    with pytest.raises(ReplayMismatch, match="hosted_tools"):
        await agent.replace(tools=[WebSearch(max_uses=1)]).replay(path)


async def test_any_definition_is_passed_through_and_a_remark_before_a_call_is_not_the_answer(server):
    (accepted,) = play(server, "anthropic-code-execution")
    result = await agent_on(server, CLAUDE, tools=[Hosted(CODE)]).run("Calculate.")
    assert server.bodies[0]["tools"] == accepted["tools"]
    assert [(name, list(arguments)) for name, arguments in calls_of(result)] == [("bash_code_execution", ["command"])]
    assert "428,330,955" in result.output
    assert "I'll calculate" not in result.output


async def test_openais_searches_are_billed_and_go_back_between_their_reasoning(server):
    accepted = play(server, "openai-web-search")
    chat = agent_on(server, "openai/gpt-5", tools=[WebSearch(max_uses=2, allowed_domains="weather.gov")]).chat()
    first, second = await chat.send("San Francisco?"), await chat.send("Mexico City?")
    assert server.bodies[0]["tools"] == [{"type": "web_search", "filters": {"allowed_domains": ["weather.gov"]}}]
    assert server.bodies[0]["max_tool_calls"] == 2
    assert first.cost_usd == pytest.approx(1143 * 1.25e-6 + 8320 * 0.125e-6 + 582 * 10e-6 + 0.01)
    assert [arguments["query"] for _, arguments in calls_of(second)] == ["weather: Mexico City, Mexico"]
    assert server.bodies[1]["input"][2] == accepted[1]["input"][2]
    assert [it.get("type") for it in server.bodies[1]["input"]] == [it.get("type") for it in accepted[1]["input"]]
    check_request("openai", server.bodies[1])


async def test_openais_annotations_are_citations_and_opening_a_page_has_no_fee(server):
    note = {"type": "url_citation", "url": "https://example.com/", "title": "Example"}
    items = [{"type": "web_search_call", "action": {"type": kind}} for kind in ("search", "open_page")]
    items += [{"type": "message", "content": [{"type": "output_text", "text": "Hot.", "annotations": [note, note]}]}]
    server.play(json.dumps({"output": items, "usage": {"input_tokens": 20}}))
    price = {"input": 0, "output": 0, "web_search": 25}
    result = await agent_on(server, "openai", tools=[WebSearch()], price=price).run("Tea?")
    assert (result.citations, result.cost_usd) == ([Citation("https://example.com/", "Example")], 0.025)


async def test_geminis_grounding_is_cited_and_billed(server):
    accepted = play(server, "gemini-web-search")
    chat = agent_on(server, "gemini/gemini-2.5-pro", tools=[WebSearch()]).chat()
    first, second = await chat.send("San Francisco?"), await chat.send("Mexico City?")
    assert server.bodies[0]["tools"] == accepted[0]["tools"]
    assert calls_of(first) == [("web_search", {"queries": ["weather in San Francisco today"]})]
    assert (len(first.citations), first.usage.total_tokens, second.usage.web_searches) == (5, 772, 1)
    used = genai_prices.Usage(input_tokens=119, output_tokens=653, web_searches=1)
    assert first.cost_usd == pytest.approx(float(genai_prices.calc_price(used, "gemini-2.5-pro").total_price))
    assert server.bodies[1]["contents"][1]["parts"] == [{"text": first.output}]


async def test_geminis_steps_go_back_signed_beside_a_function(server, add):
    steps = [{"toolCall": {"toolType": "GOOGLE_SEARCH_WEB", "args": {}}, "thoughtSignature": "SIGNED00"}]
    steps += [{"toolResponse": {"toolType": "GOOGLE_SEARCH_WEB", "response": {}}}]
    call = frames("gemini", calls=[("a", "add", {"a": 1, "b": 2})])
    server.play(sse({"candidates": [{"content": {"parts": steps}}]}, *call), says("gemini", "3"))
    await agent_on(server, "gemini", tools=[add, WebSearch()]).run("Go.")
    check_request("gemini", server.bodies[1])
    assert server.bodies[1]["toolConfig"] == {"includeServerSideToolInvocations": True}
    assert server.bodies[1]["contents"][1]["parts"][:2] == steps


async def test_openrouters_search_is_cited_and_costs_what_it_billed(server):
    play(server, "openrouter-web-search")
    result = await agent_on(server, "openrouter/deepseek/deepseek-chat", tools=[WebSearch(max_uses=1)]).run("Find it.")
    assert server.bodies[0]["tools"] == [{"type": "openrouter:web_search", "parameters": {"max_uses": 1}}]
    assert (len(result.citations), calls_of(result)) == (5, [("web_search", {})])
    assert (result.usage.web_searches, result.cost_usd) == (1, pytest.approx(0.0076509169))


@pytest.mark.parametrize("first", ["anthropic", "openai", "gemini", "openrouter"])
async def test_another_provider_gets_the_text_and_none_of_the_steps(first, server):
    play(server, f"{first}-web-search")
    result = await agent_on(server, first, tools=[WebSearch()]).run("Search.")
    for provider in DIALECTS.keys() - {first}:
        server.play(says(provider, "Yes."))
        assert (await agent_on(server, provider).chat(result.messages).send("Really?")).ok
        check_request(provider, server.bodies[0])
        said = json.dumps([server.bodies[0].get(name) for name in ("messages", "input", "contents")])
        assert not any(word in said for word in ("web_search", "encrypted", "grounding"))
        assert json.dumps(result.output[-8:])[1:-1] in said


async def test_a_call_that_a_pause_left_open_is_dropped_when_the_chat_goes_on(server):
    server.play(claude_says(*search("s1"), search("s2")[0], stop="pause_turn"), says("anthropic", "Yes."))
    chat = agent_on(server, CLAUDE, tools=[WebSearch()], max_turns=1).chat()
    assert [(await chat.send(text)).status for text in ("Tea?", "Well?")] == ["max_turns_reached", "natural_completion"]
    assert server.bodies[1]["messages"][1]["content"] == list(search("s1"))


@pytest.mark.parametrize("provider", DIALECTS)
async def test_a_request_without_the_tool_offers_none_and_asks_for_the_rest_of_a_paused_turn(provider, server):
    paused = Message("assistant", (Text("Wait."), HostedStep("web_search", {}, search("s1")[0])), "anthropic")
    server.play(says(provider, "Yes."))
    settings = agent_on(server, provider, tools=[Hosted({"type": "any"})]).settings
    request = Request(system=None, messages=(Message("user", (Text("Tea?"),)), paused), max_tokens=100)
    await HttpModel(f"{provider}/m", settings).respond(request, Reply())
    check_request(provider, body := server.bodies[0])
    assert "tools" not in body
    assert "web_search" not in json.dumps(body)
    assert "Go on." in json.dumps((body.get("messages") or body.get("input") or body["contents"])[-1])


async def test_a_call_beside_one_of_ours_waits_for_its_result_in_the_same_container(server, add):
    (call, found), ours = search("s1"), {"type": "tool_use", "id": "t", "name": "add", "input": {"a": 1, "b": 2}}
    server.play(claude_says(call, ours, stop="tool_use", container={"id": "box"}), claude_says(found, citing("Hot.")))
    chat = agent_on(server, CLAUDE, tools=[add, WebSearch()]).chat()
    await chat.send("Tea?")
    await chat.send("Well?")
    assert [body.get("container") for body in server.bodies] == [None, "box", None]
    assert [types_in(message) for message in server.bodies[2]["messages"][1:4]] == [
        ["server_tool_use", "tool_use"],
        ["tool_result"],
        ["web_search_tool_result", "text"],
    ]


async def test_a_citation_does_not_go_back_once_its_search_has_left_the_history(server):
    server.play(claude_says(*search("s1"), citing("Cold.")), claude_says(citing("Hot.")))
    chat = agent_on(server, CLAUDE, tools=[WebSearch()], guardrails=[lambda text: text == "Hot."]).chat()
    await chat.send("Tea?")
    await chat.send("Well?")
    assert server.bodies[2]["messages"][1]["content"] == [{"type": "text", "text": "Hot."}]


async def test_overlapping_runs_each_get_their_own_sources(server):
    def answer(body):
        url = f"https://example.com/{body['messages'][0]['content'][0]['text']}"
        call, found = search("s1", url)
        return claude_says(found, citing("Hot.", url)) if body["messages"][1:] else claude_says(call, stop="pause_turn")

    server.play(answer)
    agent = agent_on(server, CLAUDE, tools=[WebSearch()])
    results = await asyncio.gather(*(agent.run(str(customer)) for customer in range(10)))
    assert [[it.url for it in result.citations] for result in results] == [
        [f"https://example.com/{customer}"] for customer in range(10)
    ]


@pytest.mark.parametrize(
    ("model", "name", "uses"),
    [
        (CLAUDE, "anthropic-web-search", 2),
        (CLAUDE, "anthropic-pause-turn", 10),
        ("openai/gpt-5", "openai-web-search", 1),
        ("openrouter/deepseek/deepseek-chat", "openrouter-web-search", 1),
    ],
)
async def test_a_ceiling_reserves_the_fees_and_the_input_that_results_add(model, name, uses, server):
    play(server, name)
    agent = agent_on(server, model, tools=[WebSearch(max_uses=uses)], max_tokens=1400, limits={"max_cost_usd": 100})
    events = (await agent.run("Search.")).events
    reserved = [event.reserved_usd for event in events if isinstance(event, ModelRequested)]
    costs = [event.cost_usd for event in events if isinstance(event, ModelResponded)]
    assert all(0 < cost < most for cost, most in zip(costs, reserved, strict=True))
    server.play()
    result = await agent.replace(limits={"max_cost_usd": costs[0]}).run("Search.")
    assert (result.status, server.bodies) == ("cost_limit_reached", [])


@pytest.mark.parametrize("tool", [WebSearch(), Hosted(CODE)])
def test_a_ceiling_refuses_a_tool_whose_cost_has_no_bound_in_a_sub_agent_too(tool):
    searcher = Agent(CLAUDE, tools=[tool], name="searcher", description="Searches.")
    for tools in ([tool], [searcher]):
        with pytest.raises(SetupError, match="max_cost_usd cannot be kept"):
            Agent(CLAUDE, tools=tools, limits={"max_cost_usd": 100})


def web_search(query: str) -> str:
    """Search."""
    return query


@pytest.mark.parametrize(
    ("model", "settings", "words"),
    [
        ("mistral", {"tools": [WebSearch()]}, "does not take WebSearch"),
        ("gemini", {"tools": [WebSearch(max_uses=1)]}, "max_uses"),
        ("openai", {"tools": [WebSearch(blocked_domains=["example.com"])]}, "blocked_domains"),
        ("openai", {"tools": [WebSearch(max_uses=1), Hosted({"type": "image_generation"})]}, "max_uses"),
        ("gemini/gemini-2.5-pro", {"tools": [WebSearch()], "output": int}, "together with yours"),
        ("anthropic", {"tools": [WebSearch(), WebSearch()]}, "twice"),
        ("anthropic", {"tools": [WebSearch(), web_search]}, "name of another"),
        ("anthropic", {"tools": [WebSearch()], "tool_choice": "none"}, "tool_choice"),
        ("anthropic", {"tools": [{"web_search": {"max_uses": 0}}]}, "max_uses"),
        (Model(), {"tools": [WebSearch()]}, "cannot run them"),
    ],
)
def test_what_a_model_cannot_run_is_refused(model, settings, words):
    with pytest.raises(SetupError, match=words):
        Agent(model, **settings)


async def test_a_token_in_a_definition_is_sent_but_never_saved(server, tmp_path):
    server.play(says("openai", "Hi."))
    crm = {"type": "mcp", "server_label": "crm", "authorization": "crm-token-0123456789"}
    agent = agent_on(server, "openai", tools=[Hosted(crm)], journal=tmp_path / "runs.db")
    result = await agent.run("Go.")
    assert server.bodies[0]["tools"] == [crm]
    assert "crm-token" not in result.to_json() + repr(agent.settings.tools)


async def test_an_agent_file_names_them_among_its_tools(server, tmp_path):
    server.play(says("anthropic", "Hi."))
    path = tmp_path / "agent.yaml"
    path.write_text(f"model: anthropic\ntools:\n  - log\n  - web_search: {{max_uses: 3}}\n  - hosted: {CODE}\n")
    await Agent.from_file(path, base_url=server.url).run("Go.")
    assert [(tool["name"], tool.get("max_uses")) for tool in server.bodies[0]["tools"]] == [
        ("web_search", 3),
        ("code_execution", None),
        ("log", None),
    ]
    path.write_text("model: anthropic\ntools:\n  - web_search: {max_use: 3}\n")
    with pytest.raises(SetupError, match=r"agent\.yaml:3.*max_uses"):
        Agent.from_file(path)
