"""MCP servers over streamable HTTP."""

import sys

import httpx2
import pytest
from pydantic import SecretStr

from checkrein import MCP, Agent, Mock, ServerError
from tests.support.calling import finished, make_calls
from tests.support.processes import SERVERS, free_port, serving

ECHO = Mock([Mock.call("echo", text="hi"), "Done."])


async def test_the_stateless_revision_works_and_outlives_a_restart():
    port = free_port()
    command = [sys.executable, SERVERS / "on_the_sdk.py", str(port)]
    script = Mock([Mock.call("find_order", number=1042), "Done."])
    agent = Agent(script, tools=[MCP(f"http://127.0.0.1:{port}/mcp", allow="*")])
    with serving(command, port):
        await agent.__aenter__()
        before = await agent.run("Go.")
    with serving(command, port):
        after = await agent.run("Go.")
        await agent.__aexit__()
    assert "kettle" in finished(before)[0].text == finished(after)[0].text


@pytest.mark.parametrize("status", [404, 400])
async def test_a_lost_session_is_renewed_and_the_call_is_sent_once(status, scripted):
    mcp = scripted(port=free_port(), lost_session=status)
    agent = Agent(ECHO, tools=[MCP(mcp.url, allow="*")])
    with mcp.serving():
        await agent.__aenter__()
    while_down = await agent.run("Go.")
    with mcp.serving():
        after = await agent.run("Go.")
        await agent.__aexit__()
    assert [finished(result)[0].outcome for result in (while_down, after)] == ["not_run", "ok"]
    assert mcp.logged("call") == ["echo"]


@pytest.mark.parametrize(("name", "options"), [("crash", {}), ("echo", {"call_status": 504})])
async def test_a_call_that_may_have_been_acted_on_is_not_sent_again(name, options, scripted):
    mcp = scripted(port=free_port(), **options)
    with mcp.serving():
        results = await make_calls([MCP(mcp.url, allow="*")], Mock.call(name), Mock.call(name))
    assert ([result.outcome for result in results], mcp.logged("call")) == (["unknown", "not_run"], [name])


async def test_headers_are_sent_and_their_values_never_shown(scripted):
    mcp = scripted(port=free_port(), label="planted-token")
    server = MCP(mcp.url, allow="*", headers={"Authorization": "Bearer planted-token"})
    with mcp.serving():
        (echoed,) = await make_calls([server], Mock.call("echo"))
    assert (set(mcp.logged("authorization")), echoed.text) == ({"Bearer planted-token"}, "[redacted]")


async def test_a_token_function_is_asked_again_when_the_token_changes(scripted, tmp_path):
    (token := tmp_path / "token").write_text("first-token")
    mcp = scripted(port=free_port(), token_file=str(token), label="second-token")
    with mcp.serving():
        async with Agent(ECHO, tools=[MCP(mcp.url, allow="*", auth=token.read_text)]) as agent:
            token.write_text("second-token")
            assert finished(await agent.run("Go."))[0].text == "[redacted]hi"
    assert set(mcp.logged("authorization")) == {"Bearer first-token", "Bearer second-token"}


async def test_any_httpx_auth_can_refresh_after_a_401(scripted, tmp_path):
    class Refreshing(httpx2.Auth):
        def auth_flow(self, request):
            if (yield request).status_code == 401:
                request.headers["authorization"] = "Bearer fresh"
                yield request

    (token := tmp_path / "token").write_text("fresh")
    mcp = scripted(port=free_port(), token_file=str(token))
    with mcp.serving():
        (result,) = await make_calls([MCP(mcp.url, allow="*", auth=Refreshing())], Mock.call("echo", text="hi"))
    assert (result.text, mcp.logged("call")) == ("hi", ["echo"])


@pytest.mark.parametrize("options", [{}, {"auth": "wrong-token"}, {"headers": {"Authorization": "Bearer wrong"}}])
@pytest.mark.parametrize("gate", ["local", "off"])
async def test_refused_credentials_are_named(gate, options, scripted, tmp_path):
    (token := tmp_path / "token").write_text("right")
    mcp = scripted(port=free_port(), token_file=str(token))
    with mcp.serving(), pytest.raises(ServerError, match="HTTP 401"):
        await Agent("mock", tools=[MCP(mcp.url, allow="*", **options)], preflight=gate).offered_tools()


async def test_no_redirect_is_followed_even_within_the_origin(scripted):
    mcp = scripted(port=free_port())
    with mcp.serving(), pytest.raises(ServerError, match="redirects to .*/mcp"):
        await make_calls([MCP(mcp.url.replace("/mcp", "/moved"), allow="*")], preflight="off")
    assert set(mcp.logged("path")) == {"/moved"}


async def test_an_unreachable_server_is_named_without_its_credentials():
    url = f"http://user:planted-password@127.0.0.1:{free_port()}/mcp"
    with pytest.raises(ServerError, match=r"Cannot use the MCP server.*127.0.0.1:\d+/mcp") as raised:
        await make_calls([MCP(url, allow="*")], preflight="off")
    assert "planted" not in str(raised.value)


async def test_a_header_that_is_marked_secret_is_sent_and_never_shown(remotes):
    remote = remotes.mcp()
    server = MCP(remote.url, allow="*", headers={"X-Tenant": SecretStr("planted-value")})
    replies = {"tools/call": {"error": {"code": -32602, "message": "No planted-value"}}}
    remote.set(replies=replies)
    (result,) = await make_calls([server], Mock.call("erase"))
    assert {request["headers"]["x-tenant"] for request in remote.requests} == {"planted-value"}
    assert result.text.endswith("No [redacted]")


OLD_STREAM = {
    "headers": {"content-type": "text/event-stream"},
    "body": "event: endpoint\ndata: /m\n\n",
    "then": "stall",
}


@pytest.mark.parametrize("gate", ["local", "off"])
@pytest.mark.parametrize(
    ("replies", "words"),
    [
        ({"*": {"status": 404}}, "HTTP 404"),
        ({"*": {"status": 503, "headers": {"retry-after": "3600"}}}, "HTTP 503"),
        ({"*": {"status": 400, "error": {"code": -32000, "message": "No"}}}, "HTTP 400"),
        ({"*": {"status": 308, "headers": {"location": "/v2/mcp?key=k"}}}, r"(?s)308.*redirects to \S+\d/v2/mcp(?!\?)"),
        ({"*": {"status": 405}, "GET": OLD_STREAM}, r"legacy HTTP\+SSE endpoint"),
    ],
)
async def test_a_server_that_cannot_be_used_is_explained(replies, words, gate, remotes):
    with pytest.raises(ServerError, match=words):
        await Agent("mock", tools=[MCP(remotes.mcp(replies=replies).url, allow="*")], preflight=gate).offered_tools()
