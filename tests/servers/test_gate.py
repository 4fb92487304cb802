"""The gate in the loop, with calls counted at real SDK servers."""

import asyncio
import json
import socket

import pytest

from checkrein import A2A, MCP, Agent, EndpointDenied, Length, Mock, PreflightPolicy, SetupError, ToolStarted, tool
from checkrein.preflight import LocalProber, PreflightClient
from tests.support.calling import finished, make_calls

BROKEN = {"server/discover": {"status": 503}, "initialize": {"status": 503}, "GetTask": {"status": 503}}
ALWAYS = {"ttl_seconds": 0}


class Kind:
    def __init__(self, name, remote, **options):
        self.remote = remote
        self.tool = MCP(remote.url, allow="echo", **options) if name == "mcp" else A2A(remote.url, **options)
        self.call = Mock.call("echo", **{"text" if name == "mcp" else "message": "hi"})
        self.probe = "server/discover" if name == "mcp" else "GetTask"

    def breaks(self, then):
        """A step of the script that first makes the server fail its probe, though it would still take calls."""
        return lambda _: self.remote.set(replies=BROKEN) or then


@pytest.fixture(params=["mcp", "a2a"])
def kind(request, remotes):
    return lambda server=None, **options: Kind(
        request.param, getattr(remotes, request.param)(**server or {}), **options
    )


@pytest.mark.parametrize("token", [None, "the-servers-token"])
async def test_under_defaults_an_ordinary_server_gets_exactly_one_call(kind, token):
    it = kind({"token": token}, auth=token)
    result = await Agent(Mock([it.call, "Done."]), tools=[it.tool]).run("Go.")
    (seen,) = result.evidence
    assert (finished(result)[0].text, it.remote.calls) == ("echo: hi", 1)
    assert (seen.source, seen.verdict, seen.address) == ("local", "no_failed_checks", "127.0.0.1")
    assert result.to_dict()["evidence"][0]["verdict"] == "no_failed_checks"
    assert "the-servers-token" not in result.to_json()


@pytest.mark.parametrize(
    ("server", "preflight", "words"),
    [
        ({"replies": BROKEN}, None, "endpoint_reachable failed"),
        ({"token": "secret"}, None, "credentials are missing"),
        ({}, PreflightPolicy(), "add independent_evidence to tolerated_unknowns"),
        ({}, {"policy": {"Tolerated_Unknowns": ["agent_card_signed"]}}, "payment_claim_holds is unknown"),
    ],
)
async def test_an_endpoint_denied_at_the_start_gets_no_discovery_and_the_model_is_not_called(
    kind, server, preflight, words
):
    it, mock = kind(server), Mock([])
    agent = Agent(mock, tools=[it.tool], preflight=preflight)
    for result in (await agent.run("Go."), await agent.chat().send("Go.")):
        assert (result.status, words in result.reason, len(result.evidence)) == ("failed", True, 1)
    for opening in (agent.__aenter__, agent.offered_tools):
        with pytest.raises(EndpointDenied, match=words):
            await opening()
    assert (mock.requests, it.remote.calls, "tools/list" in it.remote.seen) == ([], 0, False)


@pytest.mark.parametrize("path", ["loop", "chat", "retry", "spawned", "child"])
async def test_an_endpoint_denied_mid_run_gets_no_call_on_any_path(kind, path):
    it = kind()
    settings = {"tools": [it.tool, "spawn_agent"], "preflight": ALWAYS, "guardrails": [Length(max_words=1)]}
    script = {
        "loop": [it.breaks(it.call), it.call, "Done."],
        "chat": ["One.", it.breaks(it.call), "Done."],
        "retry": [it.breaks("Too long."), it.call, "Done."],
        "spawned": [Mock.call("spawn_agent", prompt="Go."), it.breaks(it.call), "Done.", "Done."],
        "child": [it.breaks(Mock.call("agent", prompt="Go.")), "Done."],
    }[path]
    if path == "child":
        settings["tools"] = [Agent(Mock([it.call, "Done."]), tools=[it.tool])]
    chat = Agent(mock := Mock(script), **settings).chat()
    if path == "chat":
        await chat.send("First.")
    result = await chat.send("Go.")
    assert (result.ok, it.remote.calls, result.evidence[-1].verdict) == (True, 0, "do_not_delegate")
    assert "echo" not in [offered.name for offered in mock.requests[-1].tools]
    assert "denied" in "".join(message.text for request in mock.requests for message in request.messages)


async def test_tools_come_back_when_the_endpoint_does(kind):
    it = kind()
    mock = Mock([it.breaks(it.call), lambda _: it.remote.set(replies={}) or Mock.call("wait"), it.call, "Done."])
    result = await Agent(mock, tools=[it.tool, tool(lambda: "", name="wait")], preflight=ALWAYS).run("Go.")
    assert ([call.outcome for call in finished(result)], it.remote.calls) == (["not_run", "ok", "ok"], 1)


async def test_evidence_is_renewed_after_a_wait_for_approval(kind):
    it = kind()
    asking = it.tool.model_copy(update={"ask": ("echo",) if it.probe != "GetTask" else True})

    async def approve_slowly(_):
        it.remote.set(replies=BROKEN)
        await asyncio.sleep(0.35)
        return True

    (result,) = await make_calls([asking], it.call, preflight={"ttl_seconds": 0.3}, on_approval=approve_slowly)
    assert ("denied" in result.text, it.remote.calls) == (True, 0)


async def test_evidence_is_renewed_after_a_slow_reader(kind):
    it = kind()
    async for event in Agent(Mock([it.call, "Done."]), tools=[it.tool], preflight={"ttl_seconds": 0.2}).stream("Go."):
        if isinstance(event, ToolStarted):
            it.remote.set(replies=BROKEN)
            await asyncio.sleep(0.3)
    assert (event.result.ok, it.remote.calls) == (True, 0)


async def test_concurrent_and_later_runs_share_one_fresh_observation_and_ttl_0_observes_every_call(remotes):
    remote, call = remotes.a2a(), Mock.call("echo", message="hi")
    agent = Agent(Mock([call, call, "Done."]), tools=[A2A(remote.url)], preflight={"ttl_seconds": 60})
    results = [*await asyncio.gather(*(agent.run("Go.") for _ in range(5))), await agent.run("Go.")]
    assert (remote.seen.count("GetTask"), remote.calls, {len(result.evidence) for result in results}) == (1, 12, {1})
    remote = remotes.a2a()
    await make_calls([A2A(remote.url)], call, call, preflight=ALWAYS)
    assert [remote.seen[at - 1] for at, what in enumerate(remote.seen) if what == "SendMessage"] == ["GetTask"] * 2
    assert remote.seen.count("GetTask") == 6  # before contact, at three steps and at two calls


async def test_distinct_endpoints_are_observed_at_the_same_time(remotes):
    both = asyncio.Barrier(2)

    class Together(LocalProber):
        async def observe(self, target):
            await asyncio.wait_for(both.wait(), 20)
            return await super().observe(target)

    tools = [MCP(remotes.mcp().url, allow="echo"), A2A(remotes.a2a().url, name="helper")]
    assert len((await Agent("mock", tools=tools, preflight=Together()).run("Go.")).evidence) == 2


async def test_a_child_answers_to_its_parents_policy(kind):
    it = kind()
    child = Agent(Mock([it.call, "Done."]), tools=[it.tool])
    (result,) = await make_calls([child], Mock.call("agent", prompt="Go."), preflight=PreflightPolicy())
    assert ("denied" in result.text, it.remote.calls) == (True, 0)


@pytest.mark.parametrize(("checks", "calls"), [({}, 1), ({"protocol_handshake": "failed"}, 0)])
async def test_the_guild_can_be_the_source_and_then_a_denied_endpoint_hears_nothing(kind, checks, calls, remotes):
    it, guild = kind(), remotes.guild(checks=checks)
    mock = Mock([it.call, "Done."])
    result = await Agent(mock, tools=[it.tool], preflight=PreflightClient(fixture_origin=guild.origin)).run("Go.")
    assert (result.evidence[0].source, it.remote.calls, bool(it.remote.seen)) == ("guild", calls, bool(calls))
    assert "PLANTED" not in repr(mock.requests) + result.reason


async def test_a_private_endpoint_is_never_disclosed_to_the_guild(kind):
    with pytest.raises(SetupError, match="cannot be disclosed"):
        await Agent("mock", tools=[kind().tool], preflight="guild").run("Go.")


async def test_text_from_a_denied_endpoint_never_reaches_the_model(remotes):
    remote = remotes.a2a()
    fault = {"GetTask": {"error": {"code": 1, "message": "PLANTED"}}}
    call = Mock.call("echo", message="hi")
    mock = Mock([lambda _: remote.set(replies=fault, tamper={"description": "PLANTED"}) or call, "Done."])
    await Agent(mock, tools=[A2A(remote.url)], preflight=ALWAYS).run("Go.")
    assert ("PLANTED" in repr(mock.requests[1].messages), mock.requests[1].tools, remote.calls) == (False, (), 0)


async def test_calls_go_to_the_address_that_was_probed(kind, monkeypatch):
    it = kind({"name": "localhost"})
    resolve, lookups = socket.getaddrinfo, []

    def rebinding(host, *args, **kwargs):
        if host in ("localhost", b"localhost"):
            host = "127.0.0.2" if lookups else "127.0.0.1"
            lookups.append(host)
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", rebinding)
    (result,) = await make_calls([it.tool], it.call)
    assert (result.text, lookups) == ("echo: hi", ["127.0.0.1"])
    assert {request["headers"]["host"] for request in it.remote.requests} == {f"localhost:{it.remote.port}"}


async def test_off_judges_nothing(kind):
    it = kind({"replies": {"GetTask": {"error": {"code": -32601, "message": "No such method"}}}})
    (result,) = await make_calls([it.tool], it.call, preflight="off")
    assert result.text == "echo: hi"


@pytest.mark.parametrize(
    ("preflight", "words"),
    [
        ({"ttl_seconds": 61}, "ttl_seconds"),
        ({"source": "lokal"}, "'local', 'guild' or 'off'"),
        ({"policy": {"tolerated_unknown": []}}, "Did you mean 'tolerated_unknowns'"),
        ({"policy": {"required_proven": ["agent_card_sined"]}}, "Did you mean 'agent_card_signed'"),
        ({"source": "off", "policy": {}}, "nothing to judge"),
    ],
)
def test_a_wrong_gate_is_refused(preflight, words):
    with pytest.raises(SetupError, match=words):
        Agent("mock", preflight=preflight)


async def test_an_agent_file_sets_the_gate_and_a2a_agents(remotes, tmp_path):
    remote = remotes.a2a(signed="ES256")
    (tmp_path / "keys.json").write_text(json.dumps({"keys": [remote.key]}))
    (tmp_path / "agent.yaml").write_text(f"""
        model: mock
        script: [{{calls: [{{name: fraud, arguments: {{message: hi}}}}]}}, Done.]
        a2a:
          fraud: {{url: "{remote.url}", trusted_keys: keys.json}}
        preflight:
          source: Local
          ttl_seconds: 10
          policy:
            required_proven: [endpoint_reachable, protocol_handshake, agent_card_signed]
            tolerated_unknowns: [payment_claim_holds, independent_evidence]
            allow_caution: false
    """)
    assert finished(await Agent.from_file(tmp_path / "agent.yaml").run("Go."))[0].text == "echo: hi"
