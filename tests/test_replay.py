"""A saved run as a test case."""

import asyncio
import json
from typing import Annotated

import pytest

from checkrein import (
    A2A,
    MCP,
    Agent,
    Judge,
    Length,
    Mock,
    MockCall,
    MockTurn,
    ProviderError,
    ReplayMismatch,
    SetupError,
    tool,
)
from tests.support.server import failure
from tests.support.wire import DIALECTS, agent_on, says


@pytest.fixture
async def recorded(server, add, remotes, journal, tmp_path):
    """Records a run with every kind of call, and gives a way to build today's agent."""
    mcp, a2a, path = remotes.mcp(), remotes.a2a(), tmp_path / "run.json"

    async def record(provider="ollama"):
        def agent(allow="echo", child_system=None, local=add, **changes):
            child = agent_on(server, provider, system=child_system)
            tools = [tool(local, name="add", ask=True), MCP(mcp.url, allow=allow), A2A(a2a.url, name="helper"), child]
            return agent_on(
                server, provider, **{"tools": tools, "system": "Be good.", "guardrails": [Judge("Good?")]} | changes
            )

        calls = [
            ("a", "add", {"a": 1, "b": 2}),
            ("b", "echo", {"text": "x" * 9000}),
            ("c", "helper", {"message": "hi"}),
            ("d", "agent", {"prompt": "Dig."}),
            ("e", "add", {"a": 0, "b": 0}),
        ]
        replies = [says(provider, text) for text in ("Dug.", "Bad.", "FAIL", "Good.", "PASS")]
        server.play(failure(500, retry_after=0), says(provider, calls=calls, thinking="Hm."), *replies)
        live = agent(journal=journal, on_approval=lambda request: request.arguments["a"] == 1)
        result = await live.run("Go.", run_id="r")
        live.export("r", path)
        mcp.stop(), a2a.stop(), server.play(), add.calls.clear()
        return agent, path, result

    return record


@pytest.mark.parametrize("provider", DIALECTS)
async def test_an_unchanged_agent_replays_with_no_network_and_no_tool_run(provider, recorded, server, add):
    agent, path, original = await recorded(provider)
    result = await agent().replay(path)
    assert (result.output, result.messages, result.usage) == ("Good.", original.messages, original.usage)
    assert (server.received, add.calls, path.stat().st_mode & 0o777) == ([], [], 0o600)


def renamed(a: int, b: int, c: int = 0) -> int:
    """Add two numbers."""


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"system": "Be bad."}, r'(?s)Request 1 .*-  "Be good."\n\+  "Be bad."'),
        ({"temperature": 1}, r'\+ "temperature": 1'),
        ({"local": renamed}, r'\+ +"c": '),
        ({"allow": ["echo", "erase"]}, "not offered erase"),
        ({"child_system": "New."}, "run r/call_4 differs"),
        ({"max_result_chars": 500}, "Request 2 "),
        ({"guardrails": []}, "3 recorded requests not made"),
        (
            {"guardrails": [Judge("Good?"), Length(max_chars=4, on_failure="fail")]},
            "ended as 'failed', and the recorded one",
        ),
    ],
)
async def test_a_change_fails_with_a_diff(changes, words, recorded):
    agent, path, _ = await recorded()
    with pytest.raises(ReplayMismatch, match=words):
        await agent(**changes).replay(path)


def test_a_chats_send_replays_alone_from_a_file_saved_on_windows(journal, tmp_path):
    chat = (agent := Agent("mock", journal=journal)).chat()
    chat.send_sync("One.")
    agent.export(chat.send_sync("Twö.").run_id, path := tmp_path / "run.json")
    path.write_text(path.read_text("utf-8"), "utf-8-sig", newline="\r\n")
    assert Agent("mock").replay_sync(path).messages == chat.history


@pytest.mark.parametrize(
    ("text", "words"), [('{"version": 3}', "format version 3"), ("[]", "not a run"), ('{"events": []}', "not a run")]
)
def test_a_file_that_is_no_recording_is_refused(text, words, tmp_path):
    (path := tmp_path / "run.json").write_text(text)
    with pytest.raises(SetupError, match=words):
        Agent("mock").replay_sync(path)


def act() -> str:
    return "Acted."


async def replayed(agent, tmp_path):
    agent.export("r", path := tmp_path / "run.json")
    return await agent.replay(path)


@pytest.mark.parametrize("delegates", [False, True])
async def test_a_run_that_a_limit_cut_off_replays_before_and_after_its_resume(delegates, journal, tmp_path):
    def agent(tokens):
        script = Mock([Mock.call("act"), "word " * 3000, "PASS"])
        worker = {"model": script, "tools": [act], "guardrails": [Judge("Good?")]}
        boss = {"model": Mock([Mock.call("agent", prompt="Go."), "Done."]), "tools": [Agent(**worker)]}
        return Agent(**(boss if delegates else worker), limits={"max_tokens": tokens}, journal=journal)

    await agent(200).run("Go.", run_id="r")
    assert (await replayed(agent(200), tmp_path)).status == "token_budget_exceeded"
    assert (await agent(None).resume("r")).output == (await replayed(agent(None), tmp_path)).output


async def test_a_run_whose_sub_agents_and_judge_failed_replays(journal, tmp_path):
    async def hang() -> None:
        await asyncio.sleep(60)

    lost, slow = Agent(Mock([Mock.error(401)]), name="lost"), Agent(Mock([Mock.call("hang")]), tools=[hang])
    calls = [Mock.call("lost", prompt="Go."), Mock.call("slow", prompt="Go.")]
    agent = Agent(
        Mock([calls, "First.", Mock.error(401), "Second.", "PASS"]),
        tools=[lost, tool(slow, name="slow", timeout=0.2)],
        guardrails=[Judge("Good?")],
        journal=journal,
    )
    assert (await agent.run("Go.", run_id="r")).output == (await replayed(agent, tmp_path)).output == "Second."


async def test_a_run_that_paused_or_lost_its_provider_replays_up_to_there(journal, tmp_path):
    agent = Agent(Mock([Mock.call("act"), Mock.error(401)]), tools=[tool(act, ask=True)], journal=journal)
    assert (await agent.run("Go.", run_id="r")).waiting_for == (await replayed(agent, tmp_path)).waiting_for != []
    await agent.approve("r")
    with pytest.raises(ProviderError) as failed:
        await agent.resume("r")
    result = await replayed(agent, tmp_path)
    assert (result.status, result.reason) == ("failed", str(failed.value))


async def test_a_cut_off_call_and_a_redacted_typed_answer_replay(add, sqlite_file, tmp_path):
    def leak() -> str:
        return "violet-teapot-7"

    cut_off = MockTurn(calls=[MockCall("add", '{"a": 1')], finish="length")
    script = Mock([cut_off, Mock.call("leak"), '["[redacted]"]', '["hidden"]'])
    agent = Agent(script, tools=[add, leak], output=list[str], secrets=["violet-teapot-7"], journal=sqlite_file)
    await agent.run("Go.", run_id="r")
    assert (await replayed(agent, tmp_path)).output == ["hidden"]


async def test_a_format_1_export_replays_though_defaults_and_annotated_text_have_changed(sqlite_file, tmp_path):
    def agent(hint, **judge):
        def pay(cents: hint) -> None: ...

        return Agent(Mock(["Hi.", "PASS"]), tools=[pay], guardrails=[Judge("Polite?", **judge)], journal=sqlite_file)

    await (then := agent(int, max_tokens=150, temperature=0)).run("Go.", run_id="r")
    then.export("r", file := tmp_path / "run.json")
    now = agent(Annotated[int, "In cents."])
    with pytest.raises(ReplayMismatch):
        await now.replay(file)
    file.write_text(json.dumps(json.loads(file.read_text()) | {"version": 1}))
    assert (await now.replay(file)).output == "Hi."
