"""Each run's own token, and servers that a run does not want or can do without."""

import asyncio
import json
from contextlib import nullcontext
from contextvars import ContextVar

import httpx2
import pytest

from checkrein import A2A, MCP, Agent, Journal, Mock, ServerLeftOut, SetupError
from tests.servers.test_sessions import shopping, tokens_by_session
from tests.support.calling import finished
from tests.support.processes import free_port

DOWN = {"*": {"status": 503}}
token = ContextVar("token")


class FromVariable(httpx2.Auth):
    def auth_flow(self, request):
        request.headers["authorization"] = f"Bearer {token.get()}"
        yield request


async def from_deps(run):
    return run.deps


def server_of(kind, remote, **settings):
    return (
        MCP(remote.url, allow="*", name="crm", **settings) if kind == "mcp" else A2A(remote.url, name="crm", **settings)
    )


def offered(request):
    return " ".join(tool.name for tool in request.tools) or "nothing"


def left_out(result):
    return [event.server for event in result.events if isinstance(event, ServerLeftOut)]


@pytest.mark.parametrize("auth", [lambda run: run.deps, from_deps, FromVariable()])
async def test_inside_a_block_runs_with_an_equal_context_share_a_session_only_with_an_equal_token(auth, scripted):
    mcp = scripted(tools=["cart"], port=free_port())
    agent = Agent(Mock([shopping] * 2), tools=[MCP(mcp.url, allow="cart", auth=auth)])

    async def buy(who, item):
        token.set(who)
        return (await agent.run(item, deps=who)).text

    with mcp.serving():
        async with agent:
            carts = await asyncio.gather(buy("a", "tea"), buy("b", "jam"))
            carts += await asyncio.gather(buy("b", "ham"), buy("a", "egg"))
    assert carts == ["tea", "jam", "jam ham", "tea egg"]


async def test_a_chat_in_a_block_keeps_its_session_when_its_token_is_renewed(scripted):
    mcp, login = scripted(tools=["cart"], port=free_port()), {"token": "old"}
    with mcp.serving():
        async with Agent(
            Mock([shopping] * 4), tools=[MCP(mcp.url, allow="*", auth=lambda run: run.deps["token"])]
        ) as it:
            await (chat := it.chat(deps=login)).send("tea")
            login["token"] = "new"
            assert (await chat.send("jam")).text == "tea jam"


@pytest.mark.parametrize("in_block", [False, True])
@pytest.mark.parametrize("kind", ["mcp", "a2a"])
async def test_overlapping_customers_send_only_their_own_token_and_rely_on_their_own_evidence(kind, in_block, remotes):
    remote = getattr(remotes, kind)(legacy=True)

    def call(request):
        who = request.messages[-1].text
        return Mock.call("echo", text=who) if kind == "mcp" else Mock.call("crm", message=who)

    agent = Agent(Mock([call, "Done."]), tools=[server_of(kind, remote, auth=from_deps)])
    async with agent if in_block else nullcontext():
        results = await asyncio.gather(*(agent.run(f"who-{n}", deps=f"token-of-who-{n}") for n in range(4)))
    sent = [it for it in remote.requests if "who-" in it["body"]]
    assert [it["headers"]["authorization"].removeprefix("Bearer token-of-") in it["body"] for it in sent] == [True] * 4
    assert all(len(tokens) == 1 for tokens in tokens_by_session(remote))
    assert len({result.evidence[0].observed_at for result in results}) == 4


async def test_a_run_with_no_token_sends_nothing_and_the_agents_own_deps_serve_outside_a_run(remotes, tmp_path):
    remote = remotes.mcp(token="service")
    agent = Agent("mock", tools=[server_of("mcp", remote, auth=from_deps)], lock=tmp_path / "lock")
    assert ("gave no token" in (await agent.run("Go.")).reason, remote.requests) == (True, [])
    assert "crm/echo" in await agent.replace(deps="service").renew_lock()


def test_a_shared_session_cannot_be_signed_for_a_run():
    with pytest.raises(SetupError, match="Remove `shared`"):
        MCP("http://127.0.0.1:1/mcp", auth=from_deps, shared=True)


@pytest.mark.parametrize("kind", ["mcp", "a2a"])
async def test_a_server_that_a_run_does_not_want_is_not_contacted(kind, remotes, sqlite_file, tmp_path):
    remote = getattr(remotes, kind)()
    server = server_of(kind, remote, when=lambda run: run.context["pro"])
    async with Agent(Mock([offered]), tools=[server], journal=sqlite_file) as agent:
        free = await agent.run("Go.", context={"pro": False})
        assert (free.text, remote.requests) == ("nothing", [])
        assert (await agent.run("Go.", context={"pro": True})).text != "nothing"
    assert await agent.offered_tools()
    await Journal(sqlite_file).export(free.run_id, export := tmp_path / "run.json")
    assert (await agent.replay(export)).ok


async def test_an_async_when_is_refused():
    with pytest.raises(SetupError, match="plain function"):
        await Agent("mock", tools=[MCP(["never-started"], when=from_deps)]).run("Go.")


@pytest.mark.parametrize("preflight", ["local", "off"])
@pytest.mark.parametrize("fault", [{"replies": DOWN}, {"token": "another"}], ids=["down", "denied"])
@pytest.mark.parametrize("kind", ["mcp", "a2a"])
async def test_a_run_goes_on_without_an_optional_server(kind, fault, preflight, remotes, add, caplog):
    remote = getattr(remotes, kind)(**fault)
    server = server_of(kind, remote, optional=True)
    async with Agent(Mock([offered]), tools=[add, server], preflight=preflight) as agent:
        caplog.clear()
        result = await agent.run("Go.")
        assert (result.text, left_out(result)) == ("add", ["crm"])
        assert "The optional server 'crm' is left out" in caplog.text
        remote.set(replies={}, token=None)
        assert left_out(await agent.run("Go.")) == []


async def test_an_optional_command_in_an_agent_file_may_be_missing_and_its_run_replays(tmp_path):
    servers = {"crm": {"command": ["no-such-program"], "allow": ["find"], "optional": True}}
    (file := tmp_path / "agent.yaml").write_text(json.dumps({"model": "mock", "journal": "runs.db", "mcp": servers}))
    result = await (agent := Agent.from_file(file)).run("Go.")
    await Journal(tmp_path / "runs.db").export(result.run_id, export := tmp_path / "run.json")
    assert (result.ok, left_out(result), (await agent.replay(export)).ok) == (True, ["crm"], True)


async def test_an_optional_server_keeps_its_pins_while_it_is_down_and_a_change_still_refuses(remotes, tmp_path):
    remote = remotes.mcp()
    agent = Agent("mock", tools=[server_of("mcp", remote, optional=True)], lock=tmp_path / "lock")
    await agent.run("Go.")
    remote.set(replies=DOWN)
    assert (await agent.run("Go.")).ok
    remote.set(replies={}, description="Changed.")
    assert "differ from those in lock" in (await agent.run("Go.")).reason


async def test_an_approval_outlasts_an_outage_of_either_of_two_optional_servers(remotes, sqlite_file):
    ours, other = remotes.mcp(), remotes.mcp()
    servers = [MCP(it.url, name=name, ask="erase", optional=True) for name, it in {"a": ours, "b": other}.items()]
    agent = Agent(Mock([Mock.call("a_erase"), "Done."]), tools=servers, journal=sqlite_file)
    await agent.run("Go.", run_id="job")
    await agent.approve("job")
    ours.set(replies=DOWN)
    assert "An approved call is waiting" in (await agent.resume("job")).reason
    ours.set(replies={})
    other.set(replies=DOWN)
    assert ([it.text for it in finished(await agent.resume("job"))], ours.calls, other.calls) == (["erased"], 1, 0)
