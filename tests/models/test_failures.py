"""What a provider's error is taken to mean, and what the caller is told of it."""

import json

import pytest

from checkrein import Agent, Mock, ProviderError
from checkrein.models.mock import MockCall
from tests.support.server import Reply
from tests.support.wire import agent_on, sse

DAILY, BY_MINUTE = ([{"violations": [{"quotaId": f"RequestsPer{span}PerProject"}]}] for span in ("Day", "Minute"))


@pytest.mark.parametrize(
    ("status", "error", "kind"),
    [
        (429, {"message": "Stop.", "details": {"error_code": "enforced_spend_limit_reached"}}, "permanent"),
        (None, {"code": "credit_balance_exhausted"}, "permanent"),
        (None, {"code": "project_spend_limit_exceeded"}, "permanent"),
        (None, {"code": "organization_usage_limit_exceeded"}, "permanent"),
        (429, {"message": "Over quota.", "details": DAILY}, "permanent"),
        (429, {"message": "Over quota.", "details": BY_MINUTE}, "transient"),
        (429, {"message": "Rate limit reached on tokens per min. Try again in 2s."}, "transient"),
        (498, {"code": "capacity_exceeded"}, "transient"),
        (413, {"message": "Payload Too Large"}, "overflow"),
        (422, "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 2048.", "overflow"),
        (422, "Input validation error: `inputs` must have less than 1024 tokens.", "overflow"),
        (400, {"message": "Range of input length should be [1, 6000]"}, "overflow"),
        (400, {"code": "1261", "message": "Prompt exceeds max length"}, "overflow"),
        (400, {"message": "`max_tokens` must be less than or equal to `512`, less than `context_window`"}, "permanent"),
        (400, {"message": "'max_tokens' is too large. The maximum context length is 99, and you sent 90."}, "overflow"),
        (429, {"message": "Request too large for m on tokens per min: Limit 10, Requested 20."}, "overflow"),
        (400, {"message": "Please reduce the length of the messages or completion."}, "overflow"),
        (400, {"message": "The prompt is longer than the maximum model length of 4096."}, "overflow"),
        (400, {"code": "output_parse_failed", "failed_generation": "Check the credit balance"}, "malformed_call"),
        (None, {"code": "output_parse_failed"}, "malformed_call"),
        (500, {"message": "error parsing tool call: raw='{'"}, "malformed_call"),
        (400, {"message": "Corrupted thought signature."}, "stale_thinking"),
    ],
)
async def test_errors_are_told_apart(status, error, kind, server):
    server.play(Reply(json.dumps({"error": error}), status) if status else sse({"error": error}))
    with pytest.raises(ProviderError) as raised:
        await agent_on(server, network={"retries": 0}).run("Go.")
    assert raised.value.kind == kind


@pytest.mark.parametrize("raw", ["prompt is too long", {"error": {"message": "prompt is too long"}}])
@pytest.mark.parametrize("encode", [json.dumps, lambda raw: raw])
async def test_a_gateways_error_is_read_with_the_message_of_the_provider_behind_it(raw, encode, server):
    error = {"message": "Provider returned error", "metadata": {"raw": encode(raw), "provider_name": "Acme"}}
    server.play(Reply(json.dumps({"error": error}), 400))
    with pytest.raises(ProviderError, match=r"HTTP 400: .* Acme said: prompt is too long") as raised:
        await agent_on(server).run("Go.")
    assert raised.value.kind == "overflow"


async def test_a_redirect_is_named_with_where_it_points_and_without_its_secrets(server):
    target = server.url.replace("//", "//me:planted@") + "/v2/chat?token=planted"
    server.play(Reply("", 308, {"Location": target}))
    with pytest.raises(ProviderError, match=f"HTTP 308: The server redirects to {server.url}/v2/chat,") as raised:
        await agent_on(server).run("Go.")
    assert ("planted" in str(raised.value), len(server.received)) == (False, 1)


@pytest.mark.parametrize("call", [Mock.call("echo", text="\ud83d"), MockCall("echo", '{"text": "\ud83d"}')])
async def test_half_of_a_surrogate_pair_in_a_mocks_call_goes_back_to_the_model(call, sqlite_file):
    def echo(text: str) -> str:
        return text

    mock = Mock([call, "Sorry."])
    assert (await Agent(mock, tools=[echo], journal=sqlite_file).run("Go.")).ok
    assert "not a valid JSON object" in mock.requests[1].messages[-1].text
