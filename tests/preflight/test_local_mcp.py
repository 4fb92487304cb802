"""The local prober against MCP servers."""

import asyncio
import json

import httpx2
import pytest

from checkrein.preflight import CHECK_NAMES, LocalProber, Observation, Target
from tests.preflight.samples import PLANTED, WORKING, probe, statuses

DISCOVERED = {"result": {"supportedVersions": ["2026-07-28"], "capabilities": {}}}
EVENTS = {"content-type": "text/event-stream"}


async def test_a_stateless_server_is_proven_by_one_request(remotes):
    server = remotes.mcp(name="localhost")
    observation = await probe(server.url, "mcp")
    assert (WORKING.decide(observation).allowed, server.seen) == (True, ["server/discover"])
    assert (observation.source, observation.synthetic, observation.address) == ("local", False, "127.0.0.1")
    assert observation.unknowns == CHECK_NAMES[2:] == tuple(observation.document["unknowns"])


@pytest.mark.parametrize("json_response", [False, True])
async def test_an_older_server_is_initialized_and_its_session_is_closed(json_response, remotes):
    server = remotes.mcp(legacy=True, json_response=json_response)
    assert WORKING.decide(await probe(server.url, "mcp"))
    assert server.seen == ["server/discover", "initialize", "DELETE"]
    async with httpx2.AsyncClient(headers=server.requests[-1]["headers"]) as client:
        assert (await client.delete(server.url)).status_code == 404


@pytest.mark.parametrize("reply", [{"status": 500}, {"result": {"supportedVersions": ["2025-11-25"]}}])
async def test_initialize_follows_any_discover_that_proves_nothing(reply, remotes):
    assert WORKING.decide(await probe(remotes.mcp(replies={"server/discover": reply}).url, "mcp"))


async def test_a_session_is_closed_when_the_probe_is_cancelled(remotes):
    refusal = {"status": 400, "headers": {"mcp-session-id": "opened"}}
    server = remotes.mcp(replies={"server/discover": refusal, "initialize": {"hang": True}})
    probing = asyncio.create_task(probe(server.url, "mcp"))
    while "initialize" not in server.seen:
        await asyncio.sleep(0.01)
    probing.cancel()
    with pytest.raises(asyncio.CancelledError):
        await probing
    assert (server.seen[-1], server.requests[-1]["headers"]["mcp-session-id"]) == ("DELETE", "opened")


async def test_a_server_that_never_closes_its_session_is_still_proven(remotes):
    assert WORKING.decide(await probe(remotes.mcp(legacy=True, replies={"DELETE": {"hang": True}}).url, "mcp"))


class Refreshing(httpx2.Auth):
    def auth_flow(self, request):
        if (yield request).status_code == 401:
            request.headers["authorization"] = "Bearer secret"
            yield request


@pytest.mark.parametrize("credentials", [{"headers": {"Authorization": "Bearer secret"}}, {"auth": Refreshing()}])
async def test_a_server_behind_a_token_is_proven_with_the_targets_credentials(credentials, remotes):
    assert WORKING.decide(await probe(remotes.mcp(token="secret").url, "mcp", **credentials))


async def test_refused_credentials_leave_the_handshake_unknown(remotes):
    observation = await probe(remotes.mcp(token="secret").url, "mcp")
    assert statuses(observation)[:2] == ["proven", "unknown"]
    assert "HTTP 401: credentials" in str(WORKING.decide(observation))


async def test_credentials_that_cannot_be_had_make_the_observation_unavailable(remotes):
    class Broken(httpx2.Auth):
        def auth_flow(self, request):
            raise KeyError("secret")

    observation = await probe(remotes.mcp().url, "mcp", auth=Broken())
    assert (observation.status, "KeyError" in observation.problem) == ("unavailable", True)
    assert "secret" not in str(observation.to_data())


async def test_secrets_in_the_url_are_sent_and_never_kept(remotes):
    server = remotes.mcp()
    url = server.url.replace("//", "//me:secret@") + "?key=secret"
    observation = await probe(url, "mcp")
    (request,) = server.requests
    assert (request["query"], request["headers"]["authorization"]) == ("key=secret", "Basic bWU6c2VjcmV0")
    assert observation.endpoint == server.url
    assert "secret" not in str([observation.to_data(), Target(url, "mcp", headers={"x-key": "secret"})])
    assert Observation.from_data(json.loads(json.dumps(observation.to_data()))) == observation


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ({"status": 503, "body": PLANTED}, ["failed", "unknown"]),
        ({"status": 307, "headers": {"location": "/PLANTED"}}, ["failed", "unknown"]),
        ({"status": 404}, ["proven", "failed"]),
        ({"status": 429}, ["proven", "unknown"]),
        ({"body": PLANTED, "headers": {"content-type": "text/html"}}, ["proven", "failed"]),
        ({"json": {"jsonrpc": "2.0", "id": "of a static file", **DISCOVERED}}, ["proven", "failed"]),
        ({"result": {"protocolVersion": PLANTED, "capabilities": {}, "serverInfo": {}}}, ["proven", "failed"]),
        ({"error": {"code": -32601, "message": PLANTED}}, ["proven", "failed"]),
        ({**DISCOVERED, "then": "cut"}, ["proven", "unknown"]),
        ({"result": {**DISCOVERED["result"], "instructions": "a" * 300_000}, "gzip": True}, ["proven", "unknown"]),
        ({"body": "data: {}\n\n" * 30_000, "headers": EVENTS, "then": "stall"}, ["proven", "unknown"]),
    ],
)
async def test_a_broken_server_is_denied_in_our_own_words(reply, expected, remotes):
    server = remotes.mcp(replies={"*": reply})
    observation = await probe(server.url, "mcp")
    assert (statuses(observation)[:2], WORKING.decide(observation).allowed) == (expected, False)
    assert "PLANTED" not in str(observation.to_data())
    assert {request["path"] for request in server.requests} == {"/mcp"}


@pytest.mark.parametrize("reply", [{"hang": True}, {"body": ":", "headers": EVENTS, "then": "drip"}])
async def test_a_server_that_never_finishes_is_denied_at_the_deadline(reply, remotes):
    observation = await probe(remotes.mcp(replies={"*": reply}).url, "mcp", prober=LocalProber(timeout_seconds=0.15))
    assert "within timeout_seconds" in str(WORKING.decide(observation))


async def test_a_closed_port_fails_and_no_proxy_is_tried(remotes, monkeypatch):
    server, proxy = remotes.mcp(), remotes.mcp()
    server.stop()
    monkeypatch.setenv("HTTP_PROXY", proxy.origin)
    observation = await probe(server.url, "mcp")
    assert (observation.verdict, observation.address, proxy.requests) == ("do_not_delegate", None, [])
    assert "endpoint_reachable failed: no connection could be made" in str(WORKING.decide(observation))


@pytest.mark.parametrize(
    ("url", "protocol", "more", "words"),
    [
        ("shop.example/mcp", "mcp", {}, "http or https URL"),
        ("https://shop.example", "grpc", {}, "'mcp' or 'a2a'"),
        ("https://shop.example", "mcp", {"card": {}}, "for A2A agents"),
        ("https://shop.example", "a2a", {"trusted_keys": [{"kty": "EC"}]}, "public JWKs"),
        ("https://shop.example", "a2a", {"trusted_keys": {"keys": []}}, "list of public JWKs"),
    ],
)
def test_a_wrong_target_is_refused_when_it_is_made(url, protocol, more, words):
    with pytest.raises(ValueError, match=words):
        Target(url, protocol, **more)
