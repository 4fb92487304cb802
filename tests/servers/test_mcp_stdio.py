"""MCP servers as child processes."""

import asyncio
import json
import shlex
import subprocess
import sys

import pytest
from pydantic import SecretStr

from checkrein import MCP, Agent, Media, Mock, ServerError, SetupError, tool
from tests.support.calling import finished, make_calls
from tests.support.processes import is_running, wait_until
from tests.support.wire import agent_on, results_in, says, tools_in


async def names(*tools):
    return [offered.name for offered in await Agent("mock", tools=tools).offered_tools()]


async def test_only_allowed_tools_are_offered_or_can_be_called(scripted, server):
    mcp = scripted()
    server.play(
        says("openai", calls=[("a", "crash", {}), ("b", "echo", {"text": "a\u2028b"})]), says("openai", "Done.")
    )
    await agent_on(server, "openai", tools=[MCP(mcp.command, allow=["echo"])]).run("Go.")
    assert tools_in(server.bodies[0]) == {"echo": {"type": "object", "properties": {}}}
    assert (mcp.logged("call"), results_in(server.bodies[1])[1]) == (["echo"], ("b", "a\u2028b"))


@pytest.mark.parametrize(
    ("options", "words"),
    [({}, "needs `allow`"), ({"allow": ["ecko"]}, "Did you mean 'echo'"), ({"allow": "*", "idempotent": ["x"]}, "'x'")],
)
async def test_a_missing_or_misspelt_allow_list_names_what_the_server_offers(options, words, scripted):
    mock, mcp = Mock([]), scripted()
    with pytest.raises(SetupError, match=f"{words}.*It offers: echo, crash, hang"):
        await Agent(mock, tools=[MCP(mcp.command, **options)]).run("Go.")
    assert mock.requests == []
    assert not is_running(*mcp.logged("pid"))


@pytest.mark.parametrize("last_cursor", [None, 1])
async def test_every_page_of_tools_is_read_even_if_the_cursor_loops(last_cursor, scripted):
    mcp = scripted(tools=["a", "b", "c"], page=1, last_cursor=last_cursor)
    assert await names(MCP(mcp.command, allow="*")) == ["a", "b", "c"]


async def test_clashing_names_are_qualified_and_each_reaches_its_own_server(scripted):
    servers = [MCP(scripted(tools=["find", name], label=name).command, name=name, allow="*") for name in ("hub", "lab")]
    tools = [tool(lambda: "mine", name="find"), *servers]
    assert await names(*tools) == ["find", "hub_find", "hub", "lab_find", "lab"]
    results = await make_calls(tools, *(Mock.call(name) for name in ("lab_find", "hub_find", "find")))
    assert [result.text for result in results] == ["lab", "hub", "mine"]


async def test_names_that_clash_only_once_made_safe_stay_apart(scripted):
    mcp = scripted(tools=["files/read", "files.read"])
    tools = [MCP(mcp.command, allow="*"), MCP(mcp.command, allow="*")]
    offered = await names(*tools)
    await make_calls(tools, *map(Mock.call, offered))
    assert mcp.logged("call") == ["files/read", "files.read"] * 2


async def test_arguments_are_checked_against_the_servers_own_schema(scripted):
    mcp = scripted(schema={"type": "object", "oneOf": [{"required": ["a"]}, {"required": ["b"]}]})
    results = await make_calls([MCP(mcp.command, allow="echo")], Mock.call("echo", a=1, b=2), Mock.call("echo", a=1))
    assert ([result.outcome for result in results], mcp.logged("arguments")) == (["not_run", "ok"], [{"a": 1}])


async def test_a_schema_that_refers_elsewhere_is_refused_and_not_fetched(scripted, server):
    mcp = scripted(schema={"type": "object", "properties": {"a": {"$ref": f"{server.url}/schema"}}})
    with pytest.raises(SetupError, match="cannot be checked"):
        await names(MCP(mcp.command, allow="echo"))


async def test_media_errors_and_large_results_come_through(scripted):
    calls = [Mock.call("picture"), Mock.call("fail", text="No."), Mock.call("echo", text="x", times=5_000_000)]
    result = await Agent(Mock([*calls, "Done."]), tools=[MCP(scripted().command, allow="*")]).run("Go.")
    _, failed, large = finished(result)
    assert result.media == [Media(b"pixels", "image/png")]
    assert (failed.outcome, failed.text, len(large.text), large.cut_at) == ("error", "No.", 5_000_000, 50_000)


async def test_a_server_gets_the_variables_that_it_is_given_and_no_keys(scripted, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", "planted-key")
    mcp = MCP(scripted().command, allow="*", env={"ZONE": "Europe/Paris", "SHOP_TOKEN": "planted-token"}, cwd=tmp_path)
    (result,) = await make_calls([mcp], Mock.call("environment"))
    seen = json.loads(result.text)
    assert (seen["ZONE"], seen["SHOP_TOKEN"], seen["cwd"]) == ("Europe/Paris", "[redacted]", str(tmp_path))
    assert "OPENAI_API_KEY" not in seen
    assert "planted" not in repr(mcp) + str(mcp)


async def test_a_crash_fails_the_call_with_the_servers_stderr_and_the_next_call_restarts_it(scripted):
    mcp = scripted(chatter=100_000, banner=True)
    calls = [Mock.call("crash"), Mock.call("crash"), Mock.call("echo", text="back")]
    crashed, repeated, after = await make_calls([MCP(mcp.command, allow="*")], *calls)
    assert (crashed.outcome, repeated.outcome, after.text) == ("unknown", "not_run", "back")
    assert crashed.text.endswith("fatal: the disk is on fire")
    assert len(crashed.text) < 5000
    assert mcp.logged("call") == ["crash", "echo"]


async def test_a_server_that_died_between_runs_is_started_again(scripted):
    mcp = scripted()
    async with Agent(Mock([Mock.call("echo", text="hi"), "Done."]), tools=[MCP(mcp.command, allow="*")]) as agent:
        await agent.run("Go.")
        await agent.run("Go.")
        (pid,) = mcp.logged("pid")
        subprocess.run(["kill", "-9", str(pid)], check=True)
        await asyncio.sleep(0.5)
        assert finished(await agent.run("Go."))[0].text == "hi"
    assert [is_running(pid) for pid in mcp.logged("pid")] == [False, False]


async def test_a_call_has_a_deadline_and_a_stuck_server_is_stopped(scripted):
    mcp = scripted()
    (result,) = await make_calls([MCP(mcp.command, allow="*", timeout=0.2)], Mock.call("hang"))
    assert (result.outcome, "timed out after 0.2 s" in result.text) == ("unknown", True)
    assert not is_running(*mcp.logged("pid"))


async def test_a_server_that_stays_stuck_after_a_deadline_is_replaced(scripted):
    mcp, echo = scripted(), Mock.call("echo", text="back")
    results = await make_calls([MCP(mcp.command, allow="*", timeout=4)], Mock.call("hang"), echo, echo)
    assert ([result.outcome for result in results], len(mcp.logged("pid"))) == (["unknown", "not_run", "ok"], 2)


@pytest.mark.parametrize(
    ("command", "options", "words"),
    [
        (
            [sys.executable, "-c", "import missing_module"],
            {},
            "(?s)stderr ended with.*No module named 'missing_module'",
        ),
        (["no-such-program"], {}, "'no-such-program' was not found"),
        (["sleep", "600"], {"start_timeout": 0.2}, "no answer within start_timeout"),
        (["sleep", "600"], {"cwd": "/no/such/folder"}, "working directory"),
    ],
)
async def test_a_server_that_does_not_start_is_explained_and_the_others_are_stopped(command, options, words, scripted):
    other = scripted()
    with pytest.raises(ServerError, match=words):
        await Agent("mock", tools=[MCP(other.command, allow="*"), MCP(command, allow="*", **options)]).run("Go.")
    assert not any(map(is_running, other.logged("pid")))


async def test_servers_start_at_the_same_time(scripted):
    second = scripted(tools=["b"])
    first = scripted(tools=["a"], wait_for=str(second.log))
    assert await names(MCP(first.command, allow="*", start_timeout=20), MCP(second.command, allow="*")) == ["a", "b"]


async def test_agents_can_be_closed_in_the_order_they_were_opened_and_from_another_task(scripted):
    servers = [scripted(), scripted()]
    agents = [await Agent("mock", tools=[MCP(mcp.command, allow="*")]).__aenter__() for mcp in servers]
    await asyncio.create_task(agents[0].__aexit__(None, None, None))
    assert [is_running(*mcp.logged("pid")) for mcp in servers] == [False, True]
    await agents[1].__aexit__(None, None, None)
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_a_run_that_is_cancelled_while_a_shared_server_starts_does_not_hurt_another(scripted):
    mcp = scripted()
    agent = Agent(Mock([Mock.call("echo", text="hi"), "Done."]), tools=[MCP(mcp.command, allow="*", shared=True)])
    first, second = (asyncio.create_task(agent.run("Go.")) for _ in range(2))
    await asyncio.sleep(0.01)
    first.cancel()
    assert (await second).ok
    assert len(mcp.logged("pid")) == 1


async def test_cancelling_while_a_server_starts_leaves_no_process(scripted, tmp_path):
    mcp = scripted(wait_for=str(tmp_path / "never"))
    run = asyncio.create_task(Agent("mock", tools=[MCP(mcp.command, allow="*")]).run("Go."))
    await asyncio.to_thread(wait_until, lambda: mcp.logged("pid"))
    run.cancel()
    await asyncio.wait([run])
    assert not is_running(*mcp.logged("pid"))


def wrapper(mcp, pid_file):
    """Like npx: starts a child that ignores both its stdin and SIGTERM, and then the server."""
    return ["sh", "-c", f"(trap '' TERM; exec sleep 600) & echo $! > {pid_file}; {shlex.join(mcp.command)}"]


async def test_a_child_that_a_server_leaves_behind_is_killed(scripted, tmp_path):
    await names(MCP(wrapper(scripted(), tmp_path / "pid"), allow="*"))
    assert not is_running((tmp_path / "pid").read_text().strip())


def test_servers_do_not_outlive_a_program_that_is_killed(scripted, tmp_path):
    mcp = scripted()
    program = f"""from checkrein import *
Agent(Mock([Mock.call("hang")]), tools=[MCP({wrapper(mcp, tmp_path / "pid")}, allow="*")]).run_sync("Go.")"""
    with subprocess.Popen([sys.executable, "-c", program]) as parent:
        wait_until(lambda: mcp.logged("call"))
        parent.kill()
    pids = [*mcp.logged("pid"), (tmp_path / "pid").read_text().strip()]
    wait_until(lambda: not any(map(is_running, pids)), 20)
    assert len(pids) == 2


@pytest.mark.parametrize(
    ("target", "options", "words"),
    [
        (["x"], {"headers": {"a": "b"}}, "does not apply"),
        ("https://shop.example", {"env": {"a": "b"}}, "does not apply"),
        ("https://shop.example", {"headers": {"a": "b\r\nc: d"}}, "line break"),
        ("ftp://shop.example", {}, "http://"),
        ([], {}, "command"),
        (["x"], {"alow": "*"}, "Did you mean 'allow'"),
    ],
)
def test_settings_that_would_be_ignored_or_unsafe_are_refused(target, options, words):
    with pytest.raises(SetupError, match=words):
        MCP(target, **options)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (r"C:\Tools\node.exe C:\srv\index.js", [r"C:\Tools\node.exe", r"C:\srv\index.js"]),
        (r'"C:\Program Files\py.exe" -m x "D:\"', [r"C:\Program Files\py.exe", "-m", "x", "D:\\"]),
        (r"node .\build\a.js \\host\share", ["node", r".\build\a.js", r"\\host\share"]),
        (r"run my\ file 'a\b' #c", ["run", "my file", r"a\b", "#c"]),
    ],
)
def test_a_windows_path_in_a_command_keeps_its_backslashes(command, words):
    assert list(MCP(command).command) == words


async def test_a_value_that_is_marked_secret_reaches_the_server_and_nothing_else(scripted):
    env = {"TENANT": SecretStr("planted-value"), "ZONE": "Europe/Paris"}
    server = MCP(scripted().command, allow="*", env=env, timeout=None, start_timeout=None)
    (result,) = await make_calls([server], Mock.call("environment"))
    assert [json.loads(result.text)[name] for name in env] == ["[redacted]", "Europe/Paris"]
    assert (await Agent("mock", tools=[server]).offered_tools())[0].timeout is None
