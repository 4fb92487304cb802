"""What the model is told of each kind of answer to a call."""

import base64

import pytest

from checkrein import MCP, Media, Mock
from tests.support.calling import make_calls


@pytest.fixture
def answered(remotes):
    """The result of one call of a tool that has an output schema, and gets this reply."""

    async def call(**reply):
        remote = remotes.mcp(legacy=True, replies={"tools/call": reply})
        (result,) = await make_calls([MCP(remote.url, allow="*")], Mock.call("erase"))
        assert remote.calls == 1
        return result

    return call


def texts(*words):
    return [{"type": "text", "text": text} for text in words]


def blob(data, mime_type):
    resource = {"uri": "file:///a", "mimeType": mime_type, "blob": base64.b64encode(data).decode()}
    return {"content": [{"type": "resource", "resource": resource}]}


@pytest.mark.parametrize(
    ("result", "told"),
    [
        ({"content": texts("One order."), "structuredContent": {"ids": [7]}}, 'One order.\n{"ids":[7]}'),
        ({"content": texts('{ "a": 1, "b": 2 }'), "structuredContent": {"b": 2, "a": 1}}, '{ "a": 1, "b": 2 }'),
        ({"content": texts("1", "2"), "structuredContent": {"result": [1, 2]}}, "1\n2"),
        ({"content": [], "structuredContent": {"result": 1}}, '{"result":1}'),
        ({"content": texts("No data.")}, "No data."),
        ({"structuredContent": {"a": 1}}, '{"a":1}'),
        ({"content": [*texts("See:"), {"type": "table", "rows": 2}]}, 'See:\n{"type":"table","rows":2}'),
        ({"content": "Bare text."}, "Bare text."),
        (blob("\ufeffa,é".encode(), "text/csv"), "[Resource file:///a]\na,é"),
        (blob("é".encode("latin-1"), "text/plain; charset=ISO-8859-1"), "[Resource file:///a]\né"),
        (blob(b"{}", "application/ld+json"), "[Resource file:///a]\n{}"),
        (blob(b"<a/>", "application/xml"), "[Resource file:///a]\n<a/>"),
    ],
)
async def test_the_model_gets_the_data_of_any_result_that_arrives_and_gets_it_once(result, told, answered):
    call = await answered(result=result)
    assert (call.outcome, call.text, call.media) == ("ok", told, ())


@pytest.mark.parametrize("stated", [{"mimeType": "image/png"}, {}])
async def test_a_link_to_an_image_is_an_image_and_is_not_fetched(stated, answered, remotes):
    host = remotes.mcp()
    link = {"type": "resource_link", "name": "chart", "uri": f"{host.origin}/chart.png", **stated}
    call = await answered(result={"content": [link, link | {"uri": "file:///chart.png"}]})
    assert call.media == (Media(b"", "image/png", "chart", link["uri"]),)
    assert (call.text, host.seen) == ("[Link to chart: file:///chart.png]", [])


def error(code, message, **more):
    return {"error": {"code": code, "message": message, **more}}


SIGN_IN = {"elicitations": [{"mode": "url", "url": "https://shop.example/connect", "message": "Sign in."}]}


@pytest.mark.parametrize(
    ("reply", "outcome", "words"),
    [
        (error(-32001, "No answer"), "unknown", "No answer"),
        (error(-32603, "Crashed"), "unknown", "Crashed"),
        (error(1, "Upstream timed out"), "unknown", "Upstream"),
        ({"result": {"content": texts("MCP error -32001"), "isError": True}}, "unknown", "-32001"),
        ({"status": 504}, "unknown", "HTTP 504"),
        ({"status": 408}, "unknown", "HTTP 408"),
        ({"status": 202}, "unknown", "HTTP 202"),
        ({"body": "<p>", "headers": {"content-type": "text/html"}}, "unknown", "HTTP 200"),
        ({"result": {"content": texts("No such order."), "isError": True}}, "error", "No such order."),
        (error(-32602, "request_timeout must be a number"), "error", "must be a number"),
        (error(-32602, "Bad") | {"status": 400}, "error", "HTTP 400"),
        (error(-32042, "Needs a sign-in", data=SIGN_IN), "error", "https://shop.example/connect"),
        ({"status": 413}, "not_run", "HTTP 413"),
    ],
)
async def test_a_failure_is_named_and_says_whether_the_tool_can_have_acted(reply, outcome, words, answered):
    call = await answered(**reply)
    assert (call.outcome, words in call.text) == (outcome, True), call.text
