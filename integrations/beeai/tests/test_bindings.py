"""Making bindings to MCP servers and A2A agents."""

import httpx
import pytest
from beeai_framework.adapters.a2a.agents.agent import A2AAgentParameters, HttpxAsyncClientParameters
from beeai_framework.agents import AgentError
from beeai_framework.tools.handoff import HandoffTool
from beeai_framework.tools.mcp import MCPTool
from beeai_framework.tools.think import ThinkTool
from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client
from scripting import OLDER_BEEAI, agent_with, answer, card_of, guard_for

from checkrein_beeai import (
    AgentGuildPreflightRequirement,
    EndpointRefused,
    LocalProber,
    PreflightPolicy,
    RemoteToolBinding,
    Target,
    a2a_binding,
    mcp_bindings,
)

LOGIN = {"authorization": "Bearer secret"}
ELSEWHERE = {"url": "https://other.example", "transport": "JSONRPC"}


async def names_bound(url, include):
    async with mcp_bindings(url, include=include, allow_loopback_fixture=True) as bindings:
        return [binding.tool.name for binding in bindings]


def probing(binding):
    return AgentGuildPreflightRequirement([binding], policy=PreflightPolicy.working_endpoint(), client=LocalProber())


@pytest.fixture
def agent(remotes):
    return remotes.a2a(versions=["0.3"])


async def test_entering_discovers_and_binds_only_the_chosen_tools_with_no_proxy_or_credentials(remotes, monkeypatch):
    server, proxy = remotes.mcp(), remotes.mcp()
    monkeypatch.setenv("HTTP_PROXY", proxy.origin)
    async with mcp_bindings(server.url, include={"echo"}, allow_loopback_fixture=True) as bindings:
        (binding,) = bindings
        assert (type(bindings), type(binding.tool), binding.endpoint) == (tuple, MCPTool, server.url)
        assert (server.seen[0], server.discoveries, server.calls) == ("initialize", 1, 0)
    assert (server.seen[-1], proxy.requests) == ("DELETE", [])
    assert not any("authorization" in request["headers"] for request in server.requests)


async def test_a_tool_on_a_later_page_is_found(remotes):
    server = remotes.mcp(replies={"tools/list": [{"result": {"tools": [], "nextCursor": "2"}}]})
    assert (await names_bound(server.url, {"erase"}), server.discoveries) == (["erase"], 2)


@pytest.mark.parametrize("include", [{"echo", "ehco"}, {"*"}, "echo", set()], ids=str)
async def test_names_are_exact_and_never_expanded(include, remotes):
    with pytest.raises(ValueError, match="include"):
        await names_bound(remotes.mcp().url, include)


async def test_no_redirect_is_followed_even_within_the_origin(remotes):
    server = remotes.mcp(replies={"initialize": [{"status": 307, "headers": {"location": "/mcp?moved"}}]})
    with pytest.raises(httpx.HTTPStatusError, match="not followed"):
        await names_bound(server.url, {"echo"})
    assert server.seen == ["initialize"]


async def test_the_callers_own_error_leaves_the_context_unwrapped(remotes):
    with pytest.raises(KeyError):
        async with mcp_bindings(remotes.mcp().url, include={"echo"}, allow_loopback_fixture=True):
            raise KeyError


async def test_a_loopback_binding_needs_the_callers_word_and_is_refused_before_contact(agent, remotes):
    server = remotes.mcp()
    with pytest.raises(EndpointRefused, match="allow_loopback_fixture=True"):
        await mcp_bindings(server.url, include={"echo"}).__aenter__()
    with pytest.raises(EndpointRefused, match="allow_loopback_fixture=True"):
        a2a_binding(card_of(agent), name="echo")
    assert server.requests == agent.requests == []


@pytest.mark.parametrize("url", ["https://me:secret@shop.example", "https://shop.example?secret", "http://10.0.0.1"])
def test_a_binding_made_by_hand_is_screened_too(url):
    with pytest.raises(EndpointRefused):
        RemoteToolBinding(ThinkTool(), url, allow_loopback_fixture=True)


async def test_a_private_host_can_be_bound_for_the_local_prober(remotes):
    server = remotes.mcp(name="localhost")
    async with mcp_bindings(server.url, include={"echo"}, allow_private=True) as (binding,):
        await answer(agent_with(probing(binding)))
    assert server.calls == 1


async def test_a_session_with_credentials_is_paired_by_hand_and_only_the_local_prober_uses_them(remotes, guild):
    server = remotes.mcp(token="secret")
    async with (
        httpx.AsyncClient(headers=LOGIN) as http,
        streamable_http_client(server.url, http_client=http) as (read, write, _),
        ClientSession(read, write) as session,
    ):
        await session.initialize()
        tool, _ = await MCPTool.from_session(session)
        binding = RemoteToolBinding(tool, Target(server.url, "mcp", headers=LOGIN), allow_loopback_fixture=True)
        for guard in (guard_for([binding], guild), probing(binding)):
            await answer(agent_with(guard))
    assert (server.calls, "secret" in str([guild.requests, binding])) == (2, False)


async def test_a_handoff_uses_a_copy_of_the_card_and_fetches_none(agent, remotes, guild):
    other = remotes.a2a(versions=["0.3"])
    card = card_of(agent, additionalInterfaces=[{"url": agent.card["url"], "transport": "JSONRPC"}])
    binding = a2a_binding(card, name="echo", description="Repeats.", allow_loopback_fixture=True)
    (card if OLDER_BEEAI else card.supported_interfaces[0]).url = other.card["url"]
    await answer(agent_with(guard_for([binding], guild)))
    assert (type(binding.tool), binding.tool.description) == (HandoffTool, "Repeats.")
    assert (binding.endpoint, agent.seen, other.requests) == (agent.card["url"], ["message/send"], [])


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"preferredTransport": "GRPC"}, "preferred_transport" if OLDER_BEEAI else "protocol_binding"),
        ({"additionalInterfaces": [ELSEWHERE]}, "additional_interfaces" if OLDER_BEEAI else "supported_interfaces"),
        (
            {"supportsAuthenticatedExtendedCard": True},
            "supports_authenticated_extended_card" if OLDER_BEEAI else "extended_agent_card",
        ),
    ],
)
def test_a_card_that_could_switch_the_destination_is_refused(fields, words, agent):
    with pytest.raises(ValueError, match=words):
        a2a_binding(card_of(agent, **fields), name="echo", allow_loopback_fixture=True)


async def test_a_handoff_follows_no_redirect(agent, remotes, guild):
    other = remotes.a2a(versions=["0.3"])
    agent.set(replies={"*": {"status": 307, "headers": {"location": other.card["url"]}}})
    binding = a2a_binding(card_of(agent), name="echo", allow_loopback_fixture=True)
    with pytest.raises(AgentError, match="307"):
        await answer(agent_with(guard_for([binding], guild)))
    assert (agent.calls, other.requests) == (1, [])


async def test_transport_limits_and_headers_survive_the_clones_of_agent_and_handoff(agent, remotes, monkeypatch):
    proxy = remotes.a2a()
    monkeypatch.setenv("HTTP_PROXY", proxy.origin)
    agent.set(token="secret", replies={"message/send": {"hang": True}})
    http = HttpxAsyncClientParameters(headers=LOGIN, timeout=httpx.Timeout(30, read=0.1), trust_env=False)
    parameters = A2AAgentParameters(httpx_async_client=http)
    binding = a2a_binding(card_of(agent), name="echo", parameters=parameters, allow_loopback_fixture=True)
    with pytest.raises(AgentError, match="timed out"):
        await answer(await agent_with(probing(binding)).clone())
    assert (agent.calls, proxy.requests) == (1, [])


@pytest.mark.parametrize("form", ["http://me:p%40ss@{}", "http://{}?tenant=7", "http://{}#part"])
async def test_allow_private_lifts_every_refusal_of_a_cards_url(form, remotes):
    agent = remotes.a2a(versions=["0.3"], name="localhost")
    card = card_of(agent, url=form.format(agent.card["url"].removeprefix("http://")))
    with pytest.raises(EndpointRefused, match="allow_private=True"):
        a2a_binding(card, name="echo")
    assert "echo: private words" in await answer(
        agent_with(probing(a2a_binding(card, name="echo", allow_private=True)))
    )
    logins = {request["headers"].get("authorization") for request in agent.requests}
    assert (agent.calls, logins) == (1, {"Basic bWU6cEBzcw==" if "@" in form else None})


@pytest.mark.skipif(OLDER_BEEAI, reason="needs a2a-sdk 1")
@pytest.mark.parametrize("versions", [["1.0"], ["0.3", "1.0"]])
async def test_a_handoff_reaches_an_agent_of_a2a_1(versions, remotes):
    agent = remotes.a2a(versions=versions)
    binding = a2a_binding(card_of(agent), name="echo", allow_loopback_fixture=True)
    assert ("echo: private words" in await answer(agent_with(probing(binding))), agent.calls) == (True, 1)
