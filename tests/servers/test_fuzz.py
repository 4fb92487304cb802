"""What a server sends or a lock file holds is read as meant if it is valid, and else gives a value or our own error."""

import base64
import copy
import json
import os
from contextlib import suppress

import mcp_types
import msgspec
import pytest
from a2a.types import StreamResponse
from google.protobuf.json_format import ParseDict, ParseError
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from checkrein import DefinitionsChanged, SetupError
from checkrein.preflight import CHECK_NAMES, CardRefused, choose_interface, interfaces, narrow_card
from checkrein.preflight.report import Unusable, read_report
from checkrein.preflight.signatures import signed_part
from checkrein.preflight.strict_json import parse_object
from checkrein.servers.a2a.connection import _pinned
from checkrein.servers.a2a.progress import Progress
from checkrein.servers.lock import Definitions, Lock
from checkrein.servers.mcp.content import read_result

fuzz = settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", "60")))

URL = "https://a.example/rpc"
KEY = {"kty": "OKP", "crv": "Ed25519", "x": "A" * 43}
ODD = [
    "\ud800",
    "http://[",
    "https://a.example:x",
    f"{URL}/\x7f",
    f"{URL}%",
    "https://a.example/é",
    "e30",
    "W10",
    "=",
    "",
]
VALUES = st.recursive(
    st.sampled_from([None, True, 10**30, 1e308, float("nan"), float("inf"), *ODD]) | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=4,
)


@st.composite
def damaged(draw, *samples):
    """One of the samples, with a few of its values replaced or removed."""
    holder = [copy.deepcopy(draw(st.sampled_from(samples)))]

    def places(node):
        for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
            yield node, key
            yield from places(node[key])

    for _ in range(draw(st.integers(0, 3))):
        node, key = draw(st.sampled_from(list(places(holder))))
        if node is not holder and draw(st.booleans()):
            del node[key]
        else:
            node[key] = draw(VALUES)
    return holder[0]


COMMON = {
    "name": "A",
    "capabilities": {"extensions": [{"uri": "u", "required": False}]},
    "securitySchemes": {"key": {"type": "apiKey"}},
    "signatures": [{"protected": "eyJhbGciOiJFZERTQSJ9", "signature": "AAAA"}],
}
INTERFACE = {"url": URL, "protocolBinding": "JSONRPC", "protocolVersion": "1.0", "tenant": "t"}
OLD = {"url": URL, "protocolVersion": "0.3.0", "additionalInterfaces": [{"url": URL, "transport": "JSONRPC"}]}


@fuzz
@example(COMMON | OLD | {"name": "\ud800"})
@given(damaged(COMMON | {"supportedInterfaces": [INTERFACE]}, COMMON | OLD))
def test_a_card_is_refused_or_cut_to_one_interface_and_a_false_signature_never_holds(sent):
    if (card := parse_object(json.dumps(sent).encode())) is not None:
        assert signed_part(card, [KEY]) is None
        with suppress(CardRefused):
            assert interfaces(narrow := narrow_card(card, URL)) == [choose_interface(card, URL)]
            assert msgspec.json.encode(_pinned(narrow))


@fuzz
@given(name=st.text(), version=st.sampled_from(["1.0", "0.3"]), others=st.integers(0, 3), at=st.integers(0, 3))
def test_a_valid_card_is_cut_to_the_interface_on_its_own_origin(name, version, others, at):
    urls = [f"https://other{number}.example/rpc" for number in range(others)]
    urls.insert(at, URL)
    new = {"supportedInterfaces": [INTERFACE | {"url": url} for url in urls]}
    old = OLD | {"url": urls[0], "additionalInterfaces": [{"url": url, "transport": "JSONRPC"} for url in urls[1:]]}
    card = parse_object(json.dumps(COMMON | (new if version == "1.0" else old) | {"name": name}).encode())
    narrow = narrow_card(card, URL)
    assert (narrow["name"], [(it.url, it.version) for it in interfaces(narrow)]) == (name, [(URL, version)])


CHECKS = [{"check": name, "status": "proven"} for name in CHECK_NAMES]


@fuzz
@given(damaged({"target": URL, "verdict": "no_failed_checks", "failed": [], "unknowns": [], "checks": CHECKS}))
def test_a_guild_report_is_refused_or_has_every_check(report):
    with suppress(Unusable):
        assert {check.name for check in read_report(json.dumps(report).encode(), URL)} >= set(CHECK_NAMES)


@fuzz
@given(checks=st.permutations(CHECKS), later_keys=st.dictionaries(st.text().map("x-{}".format), st.text(), max_size=2))
def test_a_valid_guild_report_is_read_in_any_order_and_with_later_keys(checks, later_keys):
    report = {"target": URL, "verdict": "no_failed_checks", "failed": [], "unknowns": [], "checks": checks}
    read = read_report(json.dumps(report | later_keys).encode(), URL)
    assert [{"check": it.name, "status": it.status} for it in read] == checks


@fuzz
@given(st.dictionaries(st.text(min_size=1), st.fixed_dictionaries({"description": st.text()}), min_size=1, max_size=3))
def test_a_valid_lock_file_admits_what_it_pins_and_nothing_else(tmp_path_factory, tools):
    lock = Lock(tmp_path_factory.getbasetemp() / "valid.lock", "a")
    lock.path.write_text(json.dumps({"version": 1, "agents": {"a": {"shop": tools}}}))
    lock.enforce({"shop": Definitions(tools)})
    changed = {name: {"description": it["description"] + "!"} for name, it in tools.items()}
    with pytest.raises(DefinitionsChanged):
        lock.enforce({"shop": Definitions(changed)})


@fuzz
@example({"version": 1, "agents": {"a": {"shop": {"echo": "\ud800"}}}})
@given(damaged({"version": 1, "agents": {"a": {"shop": {"echo": {"description": "x"}}}, "b": {"s": {"t": {}}}}}))
def test_a_lock_file_is_refused_or_can_be_renewed(tmp_path_factory, data):
    lock, offers = Lock(tmp_path_factory.getbasetemp() / "fuzz.lock", "a"), {"shop": Definitions({"echo": {}})}
    lock.path.write_text(json.dumps(data))
    with suppress(SetupError):
        with suppress(DefinitionsChanged):
            lock.enforce(offers)
        lock.renew(offers, write=True).encode()
        assert lock.renew(offers, write=False) == ""


def test_a_lock_file_that_is_too_deep_to_compare_is_refused(tmp_path):
    (path := tmp_path / "deep.lock").write_text('{"version": 1, "agents": ' + '{"a": ' * 300 + "1" + "}" * 301)
    with pytest.raises(SetupError, match="not a Checkrein lock file"):
        Lock(path, "a").renew({}, write=False)


BLOCKS = [
    {"type": "text", "text": "x"},
    {"type": "image", "data": "AAAA", "mimeType": "image/png"},
    {"type": "resource", "resource": {"uri": "a:b", "blob": "AAAA"}},
    {"type": "resource", "resource": {"uri": "a:b", "text": "x"}},
    {"type": "resource_link", "uri": "a:b", "name": "n"},
]


@fuzz
@given(damaged(*({"content": [block], "structuredContent": {"a": 1}} for block in BLOCKS)))
def test_any_mcp_result_that_the_sdk_accepts_can_be_read(sent):
    with suppress(ValidationError):
        assert msgspec.json.encode(read_result(mcp_types.CallToolResult.model_validate_json(json.dumps(sent))))


@fuzz
@given(pieces=st.lists(st.text(min_size=1) | st.binary(min_size=1), max_size=4))
def test_a_valid_mcp_result_gives_all_its_texts_and_images_in_order(pieces):
    blocks = [
        BLOCKS[0] | {"text": it} if isinstance(it, str) else BLOCKS[1] | {"data": base64.b64encode(it).decode()}
        for it in pieces
    ]
    output = read_result(mcp_types.CallToolResult.model_validate_json(json.dumps({"content": blocks})))
    assert (output.outcome, output.text) == ("ok", "\n".join(it for it in pieces if isinstance(it, str)))
    assert [it.data for it in output.media] == [it for it in pieces if isinstance(it, bytes)]


PARTS = [{"text": "x "}, {"data": {"a": [1.5]}}, {"raw": "/w==", "mediaType": "text/plain"}, {"url": "u"}]
MESSAGE, ARTIFACT = {"messageId": "m", "role": "ROLE_AGENT", "parts": PARTS}, {"artifactId": "a", "parts": PARTS}
STATUS = {"state": "TASK_STATE_FAILED", "message": MESSAGE}
EVENTS = [
    {"message": MESSAGE},
    {"task": {"id": "t", "status": STATUS, "artifacts": [ARTIFACT], "history": [MESSAGE]}},
    {"statusUpdate": {"taskId": "t", "status": STATUS}},
    {"artifactUpdate": {"taskId": "t", "append": True, "artifact": ARTIFACT}},
]


@fuzz
@example([{"message": {"parts": [{"data": float("nan")}]}}])
@given(st.lists(damaged(*EVENTS), max_size=3))
def test_any_a2a_events_that_the_sdk_accepts_fold_into_a_result(events):
    progress = Progress()
    for event in events:
        try:
            parsed = ParseDict(event, StreamResponse())
        except ParseError, OverflowError, SystemError, TypeError, ValueError:
            continue
        progress.add(parsed)
    assert msgspec.json.encode(progress.returned())


@fuzz
@given(chunks=st.lists(st.text(), max_size=4))
def test_valid_a2a_chunks_fold_into_their_whole_text(chunks):
    progress = Progress()
    for event in [
        {"task": {"id": "t", "status": {"state": "TASK_STATE_WORKING"}}},
        *(
            {
                "artifactUpdate": {
                    "taskId": "t",
                    "append": bool(number),
                    "artifact": ARTIFACT | {"parts": [{"text": it}]},
                }
            }
            for number, it in enumerate(chunks)
        ),
        {"statusUpdate": {"taskId": "t", "status": {"state": "TASK_STATE_COMPLETED"}}},
    ]:
        assert not progress.is_over
        progress.add(ParseDict(event, StreamResponse()))
    assert (progress.is_over, progress.returned().outcome, progress.returned().text) == (True, "ok", "".join(chunks))
