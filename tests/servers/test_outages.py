"""Failures that may pass, and whose failures they are."""

import asyncio
from contextlib import AsyncExitStack
from contextvars import Context, ContextVar
from types import SimpleNamespace

import httpx2
import pytest

from checkrein import A2A, MCP, Agent, Mock, run_context
from checkrein.servers import retries
from tests.support.calling import make_calls

ECHO, ASK = Mock.call("echo", text="hi"), Mock.call("echo", message="hi")
BUSY, DOWN, CUT = {"status": 429}, {"status": 503}, {"body": "{", "then": "cut"}


@pytest.fixture
def waits(monkeypatch):
    """The seconds of each wait between tries, which are noted and not slept."""
    noted = []

    async def sleep(seconds):
        noted.append(round(seconds))

    monkeypatch.setattr(retries, "asyncio", SimpleNamespace(sleep=sleep))
    return noted


@pytest.mark.parametrize("fault", [BUSY, DOWN, CUT])
@pytest.mark.parametrize(
    ("method", "spared"),
    [("initialize", 0), ("initialize", 1), ("tools/list", 0), ("tools/list", 1), ("notifications/initialized", 0)],
    ids=["probe", "handshake", "first listing", "listing before the call", "notification"],
)
async def test_a_blip_before_an_mcp_call_is_outlasted(method, spared, fault, remotes):
    if fault is CUT and method.startswith("notifications"):
        fault = {"status": 502}  # No one reads the body of a notification's reply.
    remote = remotes.mcp(legacy=True, replies={method: [None] * spared + [fault] * 2})
    (result,) = await make_calls([MCP(remote.url, allow="*")], ECHO)
    assert (result.text, remote.calls) == ("echo: hi", 1)


@pytest.mark.parametrize("replies", [{"card": [DOWN]}, {"GetTask": [BUSY, CUT]}, {"SendMessage": [BUSY, BUSY]}])
async def test_a_blip_of_an_a2a_agent_is_outlasted(replies, remotes):
    (result,) = await make_calls([A2A(remotes.a2a(replies=replies).url)], ASK)
    assert result.text == "echo: hi"


@pytest.mark.parametrize("method", ["server/discover", "tools/list", "tools/call"])
async def test_the_servers_own_delay_is_kept(method, remotes, waits):
    remote = remotes.mcp(replies={method: [BUSY | {"headers": {"retry-after": "7"}}]})
    (result,) = await make_calls([MCP(remote.url, allow="*")], ECHO)
    assert (result.text, waits) == ("echo: hi", [7])


@pytest.mark.parametrize(("headers", "tries"), [({}, 5), ({"retry-after": "3600"}, 1), ({"retry-after": "inf"}, 1)])
async def test_retries_are_bounded_and_a_call_that_was_always_turned_away_did_not_run(headers, tries, remotes):
    remote = remotes.mcp(replies={"tools/call": BUSY | {"headers": headers}})
    (result,) = await make_calls([MCP(remote.url, allow="*")], ECHO)
    assert (result.outcome, "HTTP 429" in result.text, remote.calls) == ("not_run", True, tries)


@pytest.mark.parametrize("fault", [BUSY, DOWN, CUT, {"status": 401}])
async def test_the_run_after_an_outage_does_not_suffer_from_it(fault, remotes):
    remote = remotes.mcp(replies={"*": fault})
    agent = Agent("mock", tools=[MCP(remote.url, allow="*")], preflight={"ttl_seconds": 60})
    during = await agent.run("Go.")
    remote.set(replies={})
    assert (during.ok, (await agent.run("Go.")).ok) == (False, True)


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(
    "replies",
    [
        {"*": DOWN},
        {"server/discover": [None, None] + [BUSY] * 5},
        {"tools/list": BUSY},
        {"tools/list": [None] + [DOWN] * 5},
        {"tools/call": BUSY},
        {"tools/call": {"status": 401}},
    ],
    ids=["first probe", "probe before the call", "first listing", "listing before the call", "call", "login"],
)
async def test_an_approved_call_that_cannot_be_sent_is_made_by_a_later_resume(replies, nested, remotes, sqlite_file):
    remote, settings = remotes.mcp(), {"journal": sqlite_file, "preflight": {"ttl_seconds": 0}}
    agent = Agent(Mock([ECHO, "Done."]), tools=[MCP(remote.url, ask="echo")], **{} if nested else settings)
    if nested:
        agent = Agent(Mock([Mock.call("agent", prompt="Go."), "Done."]), tools=[agent], **settings)
    await agent.run("Go.", run_id="r")
    await agent.approve("r")
    remote.set(replies=replies)
    assert (await agent.resume("r")).status == "failed"
    remote.set(replies={})
    before = remote.calls
    assert ((await agent.resume("r")).ok, remote.calls - before) == (True, 1)


token = ContextVar("token")


class FromVariable(httpx2.Auth):
    def auth_flow(self, request):
        request.headers["authorization"] = f"Bearer {token.get()}"
        yield request


@pytest.mark.parametrize("auth", [lambda: token.get(), lambda: run_context()["who"], FromVariable()])
@pytest.mark.parametrize("kind", ["mcp", "a2a"])
async def test_evidence_belongs_to_the_credential_that_got_it(kind, auth, remotes):
    remote = getattr(remotes, kind)(token="good")
    server, call = (MCP(remote.url, allow="*", auth=auth), ECHO) if kind == "mcp" else (A2A(remote.url, auth=auth), ASK)
    agent = Agent(Mock([call, "Done."]), tools=[server], preflight={"ttl_seconds": 60})

    async def run_as(who):
        token.set(who)
        result = await agent.run("Go.", context={"who": who})
        return result.ok or "was denied" not in result.reason

    customers = ["bad", "good", "worse", "good"]
    assert [await run_as(who) for who in customers] == [False, True, False, True]
    async with AsyncExitStack() as block:
        await asyncio.create_task(block.enter_async_context(agent), context=Context())  # No token is set there.
        assert await asyncio.gather(*map(run_as, customers)) == [False, True, False, True]
    assert remote.calls == 4
