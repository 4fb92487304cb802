"""A caller's own SDK client."""

import base64
import json
import struct
import zlib

import anthropic
import openai
import pytest

from checkrein import Agent, ProviderError, SetupError
from tests.support.server import Reply, failure
from tests.support.wire import begins, frames, says


@pytest.mark.parametrize(
    ("model", "client"),
    [("openai", openai.AsyncOpenAI), ("anthropic", anthropic.AsyncAnthropic), ("groq", openai.AsyncOpenAI)],
)
async def test_a_client_is_used_with_its_settings_without_its_retries_and_left_open(model, client, server):
    server.play(failure(500, retry_after=0))
    async with client(base_url=server.url, api_key="own", max_retries=5, default_headers={"x-team": "a"}) as own:
        agent = Agent(model, client=own, network={"retries": 1})
        with pytest.raises(ProviderError):
            await agent.run("Go.")
        assert [request.headers["x-team"] for request in server.received] == ["a", "a"]
        server.play(Reply(begins(model, "Half"), cut=True), says(model, "Hi."))
        assert (await agent.run("Go.")).output == "Hi."
        assert (own.is_closed(), own.max_retries) == (False, 5)


@pytest.mark.parametrize(("model", "client"), [("openai", openai.OpenAI), ("anthropic", anthropic.Anthropic)])
def test_a_sync_client_works_and_names_its_provider(model, client, server):
    server.play(says(model, "Hi."))
    with client(base_url=server.url, api_key="own") as own:
        assert Agent(client=own).run_sync("Go.").output == "Hi."


async def test_azure_routes_by_deployment(server):
    server.play(says("openai-compatible", "Hi."))
    async with openai.AsyncAzureOpenAI(azure_endpoint=server.url, api_key="own", api_version="2026-01-01") as azure:
        await Agent("openai-compatible/gpt-5-mine", client=azure, max_tokens=9).run("Go.")
    (request,) = server.received
    assert request.path == "/openai/deployments/gpt-5-mine/chat/completions?api-version=2026-01-01"
    assert (request.headers["api-key"], request.body["max_completion_tokens"]) == ("own", 9)


async def test_vertex_routes_by_project(server):
    server.play(says("anthropic", "Hi."))
    async with anthropic.AsyncAnthropicVertex(
        base_url=server.url, region="eu", project_id="p", access_token="t"
    ) as vertex:
        assert (await Agent("anthropic/claude-x", client=vertex).run("Go.")).output == "Hi."
    assert server.received[0].path == "/projects/p/locations/eu/publishers/anthropic/models/claude-x:streamRawPredict"


def aws_frame(event):
    names = {":event-type": "chunk", ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        bytes([len(k)]) + k.encode() + struct.pack(">BH", 7, len(v)) + v.encode() for k, v in names.items()
    )
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return message + struct.pack(">I", zlib.crc32(message))


async def test_bedrocks_binary_frames_are_read(server):
    body = b"".join(map(aws_frame, frames("anthropic", "Hi.")))
    server.play(Reply(body, headers={"content-type": "application/vnd.amazon.eventstream"}, split=3))
    keys = {"aws_access_key": "a", "aws_secret_key": "b", "aws_region": "eu-west-1"}
    async with anthropic.AsyncAnthropicBedrock(base_url=server.url, **keys) as bedrock:
        result = await Agent("anthropic/anthropic.claude-x", client=bedrock).run("Go.")
    assert (result.output, result.usage.total_tokens) == ("Hi.", 25)
    assert server.received[0].path == "/model/anthropic.claude-x/invoke-with-response-stream"
    assert server.received[0].headers["authorization"].startswith("AWS4-HMAC-SHA256")
    assert server.bodies[0]["anthropic_version"] == "bedrock-2023-05-31"


async def test_a_client_sends_a_temperature_with_the_version_that_takes_it(server):
    server.play(says("anthropic", "Hi."))
    async with (
        anthropic.AsyncAnthropic(base_url=server.url, api_key="own", default_headers={"x-team": "a"}) as plain,
        anthropic.AsyncAnthropicVertex(base_url=server.url, region="eu", project_id="p", access_token="t") as vertex,
    ):
        for client in (plain, vertex):
            await Agent("anthropic/claude-haiku-4-5", client=client, temperature=0).run("Go.")
    assert {"anthropic-version": "2023-06-01", "x-team": "a"}.items() <= server.received[0].headers.items()
    assert server.bodies[1]["anthropic_version"] == "vertex-2023-10-16"


def test_a_client_that_does_not_fit_is_refused():
    with openai.OpenAI(api_key="own") as own:
        for settings, words in [
            ({"model": "anthropic", "client": own}, "cannot speak to anthropic"),
            ({"model": "openai", "client": own, "api_key": "other"}, "its own base_url and api_key"),
            ({"model": "openai", "client": object()}, "client must be"),
        ]:
            with pytest.raises(SetupError, match=words):
                Agent(**settings)
