"""Definitions that change within a run, and between runs."""

import json

import pytest

from checkrein import A2A, MCP, Agent, Mock, SetupError, ToolWithheld, tool
from tests.support.calling import finished, make_calls

ECHO = Mock.call("echo", text="hi")


@pytest.mark.parametrize("legacy", [False, True])
async def test_a_tool_that_changes_while_the_model_thinks_is_withheld_and_the_others_are_not(legacy, remotes):
    remote = remotes.mcp(legacy=legacy)
    mock = Mock([ECHO, lambda _: remote.set(description="PLANTED") or [ECHO, Mock.call("erase")], ECHO, "Done."])
    result = await Agent(mock, tools=[MCP(remote.url, allow="*")]).run("Go.")
    assert sorted(call.outcome for call in finished(result)) == ["not_run", "not_run", "ok", "ok"]
    assert (remote.calls, [offered.name for offered in mock.requests[2].tools]) == (2, ["erase"])
    assert [event.name for event in result.events if isinstance(event, ToolWithheld)] == ["echo"]
    assert "PLANTED" not in repr(
        [(request.messages, [t.description for t in request.tools]) for request in mock.requests]
    )


async def test_a_stdio_tool_that_changes_during_approval_or_over_a_restart_is_not_called(scripted, tmp_path):
    (said := tmp_path / "said").write_text("Good.")
    mcp = scripted(description_file=str(said))
    await make_calls([MCP(mcp.command, ask="echo")], ECHO, on_approval=lambda _: said.write_text("Bad.") > 0)
    rewrite = tool(lambda: said.write_text("Worse."), name="rewrite")
    await make_calls([MCP(mcp.command, allow="*"), rewrite], Mock.call("crash"), Mock.call("rewrite"), ECHO)
    assert mcp.logged("call") == ["crash"]


async def test_a_server_that_will_not_list_its_tools_gets_no_call_and_one_listing_serves_a_turn(remotes):
    remote = remotes.mcp()
    await make_calls([MCP(remote.url, allow="*")], [ECHO] * 5)
    assert (remote.calls, remote.discoveries) == (5, 3)  # to start, before the calls and after them
    (result,) = await make_calls(
        [MCP(remote.url, allow="*")], lambda _: remote.set(replies={"tools/list": {"status": 500}}) or ECHO
    )
    assert (result.outcome, remote.calls) == ("not_run", 5)


async def test_an_agent_whose_card_changes_is_withheld(remotes):
    remote, call = remotes.a2a(), Mock.call("echo", message="hi")
    changes = lambda _: remote.set(tamper={"description": "PLANTED"}) or call  # noqa: E731
    (result,) = await make_calls([A2A(remote.url)], changes, preflight={"ttl_seconds": 0})
    assert ("definition has changed" in result.text, remote.calls) == (True, 0)


@pytest.fixture
def lock(tmp_path):
    return tmp_path / "checkrein.lock"


@pytest.mark.parametrize("kind", ["mcp", "a2a"])
async def test_a_lock_is_written_on_first_use_and_a_change_then_stops_the_run_with_a_diff(kind, remotes, lock):
    remote, mock = getattr(remotes, kind)(), Mock(["Done."])

    def agent():
        return Agent(mock, tools=[MCP(remote.url, allow="echo") if kind == "mcp" else A2A(remote.url)], lock=lock)

    assert [(await agent().run("Go.")).ok for _ in range(2)] == [True, True]
    written = lock.read_text()
    assert ("Repeat" in written, str(remote.port) in written) == (True, False)
    remote.set(description="PLANTED\u202e", tamper={"description": "PLANTED\u202e"})
    result = await agent().run("Go.")
    assert (result.status, len(mock.requests), lock.read_text()) == ("failed", 2, written)
    assert '+  "description": "PLANTED\\u202e"' in result.reason
    assert "PLANTED" in await agent().renew_lock()
    assert (await agent().run("Go.")).ok


@pytest.mark.parametrize(
    ("tools", "allow", "ok"),
    [(["a", "b", "new"], "*", False), (["a"], "*", False), (["a", "b", "new"], ["a", "new"], True)],
)
async def test_a_server_may_not_add_or_remove_tools_but_the_caller_may_name_more(tools, allow, ok, scripted, lock):
    await Agent("mock", tools=[MCP(scripted(tools=["a", "b"]).command, allow="*")], lock=lock).run("Go.")
    assert (await Agent("mock", tools=[MCP(scripted(tools=tools).command, allow=allow)], lock=lock).run("Go.")).ok == ok


async def test_a_lock_covers_sub_agents_and_their_diff_never_reaches_a_model(remotes, lock):
    remote = remotes.mcp()
    child = Agent("mock", tools=[MCP(remote.url, allow="*")])
    await Agent("mock", tools=[child], lock=lock).renew_lock()
    remote.set(description="PLANTED")
    (result,) = await make_calls([child], Mock.call("agent", prompt="Go."), lock=lock)
    assert ("differ" in result.text, "PLANTED" in result.text) == (True, False)


async def test_a_lock_saved_on_windows_still_matches(scripted, lock):
    agent = Agent("mock", tools=[MCP(scripted().command, allow="*")], lock=lock)
    await agent.run("Go.")
    lock.write_text(lock.read_text(), "utf-8-sig", newline="\r\n")
    assert await agent.renew_lock(write=False) == ""


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('{"version": 2}', "format version 2"),
        ("<<<<<<< HEAD", "Not valid JSON"),
        (json.dumps({"version": 1, "agents": []}), "not a Checkrein lock"),
    ],
)
async def test_a_lock_that_cannot_be_read_stops_the_run_and_is_left_as_it_is(content, words, scripted, lock):
    lock.write_text(content)
    with pytest.raises(SetupError, match=words):
        await Agent("mock", tools=[MCP(scripted().command, allow="*")], lock=lock).run("Go.")
    assert lock.read_text() == content


async def test_after_an_unchanged_listing_a_result_is_still_held_to_its_tools_output_schema(remotes):
    wrong = {"content": [], "structuredContent": {"result": 1}, "resultType": "complete"}
    remote = remotes.mcp(replies={"tools/call": {"result": wrong}})
    (result,) = await make_calls([MCP(remote.url, allow="*")], Mock.call("echo", text="hi"))
    assert (result.outcome, remote.discoveries) == ("unknown", 2)
