"""What the model is told of each kind of answer to a call."""

import base64

import pytest

from checkrein import MCP, Media, Mock, SetupError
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
        (blob("a,é".encode(), "application/octet-stream"), "[Resource file:///a]\na,é"),
        (blob("a,é".encode("cp1252"), "application/vnd.ms-excel"), "[Resource file:///a]\na,é"),
        (blob("a: 1".encode("utf-16"), None), "[Resource file:///a]\na: 1"),
        (blob(b"\x1b[1mok\r\n", None), "[Resource file:///a]\n\x1b[1mok\r\n"),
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
        *(
            ({"result": {"content": texts(words), "isError": True}}, outcome, words)
            for words, outcome in [
                ("Invalid argument: request_timeout must be an integer", "error"),
                ("Unknown parameter 'read_timeout'", "error"),
                ("requestTimeout\n  Input should be a valid integer", "error"),
                ('{"error": "request_timeout"}', "unknown"),
                ("Unexpected ReadTimeout", "unknown"),
                ("Timed out: request_timeout should be higher", "unknown"),
            ]
        ),
        (error(-32602, "Bad") | {"status": 400}, "error", "HTTP 400"),
        (error(-32042, "Needs a sign-in", data=SIGN_IN), "error", "https://shop.example/connect"),
        ({"status": 413}, "not_run", "HTTP 413"),
    ],
)
async def test_a_failure_is_named_and_says_whether_the_tool_can_have_acted(reply, outcome, words, answered):
    call = await answered(**reply)
    assert (call.outcome, words in call.text) == (outcome, True), call.text


@pytest.mark.parametrize("data", [b"\xd0\xcf\x11\xe0\x00", b"PK\x03\x04", b"%PDF-1.4"])
@pytest.mark.parametrize("mime_type", ["application/octet-stream", "application/vnd.ms-excel"])
async def test_a_blob_that_is_not_text_stays_a_file(data, mime_type, answered):
    assert (await answered(result=blob(data, mime_type))).media == (Media(data, mime_type, "file:///a"),)


def listing(remotes, *tools):
    replies = {"tools/list": {"result": {"tools": tools}}, "tools/call": {"result": {"content": texts("Done.")}}}
    return remotes.mcp(legacy=True, replies=replies)


IRREGULAR = [
    {"name": "a", "inputSchema": {"type": "object"}, "outputSchema": {"type": "array"}},
    {"name": "b", "inputSchema": {}},
    {"name": "c", "description": 7, "annotations": {"readOnlyHint": "maybe"}},
    {"name": "d", "inputSchema": {"type": "object", "required": None, "properties": []}},
]
UNUSABLE = [
    {"name": "e", "inputSchema": {"type": "array"}},
    {"name": "f", "inputSchema": "none"},
    {"name": "g", "inputSchema": {"type": "object", "properties": {"x": "string"}}},
]


async def test_a_tool_that_breaks_the_protocol_costs_no_other_tool_and_is_used_if_it_can_be(remotes):
    remote = listing(remotes, *UNUSABLE, {"inputSchema": {}}, None, *IRREGULAR)
    calls = await make_calls([MCP(remote.url, allow=[*"abcd"])], *map(Mock.call, "abcd"))
    assert ([call.text for call in calls], remote.calls) == (["Done."] * 4, 4)


@pytest.mark.parametrize("name", "efg")
async def test_an_allowed_tool_whose_schema_is_unusable_is_named(name, remotes):
    with pytest.raises(SetupError, match=f"The tool '{name}' .* cannot be checked"):
        await make_calls([MCP(listing(remotes, *UNUSABLE).url, allow=name)])


@pytest.mark.parametrize(
    ("rule", "good", "bad"),
    [
        ({"required": True}, "a", {}),
        ({"required": False}, "a", {"x": 1}),
        ({"pattern": r"^[\w-.]+$"}, "a-b.c", {"x": "a/b"}),
        ({"pattern": r"^[+-\d\-]+$"}, "+1-", {"x": ","}),
        ({"pattern": r"^\w{,2}\Z"}, "ab", {"x": "abc"}),
        ({"pattern": r"^{\p{L}{2}}\\Z$"}, r"{ab}\Z", {"x": "{ab}"}),
    ],
)
async def test_a_rule_in_an_older_draft_or_a_looser_syntax_is_enforced(rule, good, bad, remotes):
    schema = {"type": "object", "required": False, "properties": {"x": {"type": "string", **rule}}}
    remote = listing(remotes, {"name": "a", "inputSchema": schema})
    calls = await make_calls([MCP(remote.url, allow="a")], Mock.call("a", **bad), Mock.call("a", x=good))
    assert ([call.outcome for call in calls], remote.calls) == (["not_run", "ok"], 1)
