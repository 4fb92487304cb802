"""Replies that never end or are built to exhaust us are refused, by a process with little memory."""

import json
import subprocess
import sys

import pytest

CAPPED = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_AS, (1200 * 2**20,) * 2)
from checkrein import A2A, MCP, Agent, Mock, ToolFinished
from checkrein.servers.mcp import session
session.MOST_UNASKED = 1000  # The SDK takes some seconds over the real number.
for line in sys.stdin:
    kind, target, name, arguments, seconds = json.loads(line)
    server = A2A(target, timeout=seconds or 100) if kind == "a2a" else MCP(target, allow="*", timeout=seconds or 100)
    gate = {"timeout_seconds": seconds if kind == "probe" and seconds else 30}
    result = Agent(Mock([Mock.call(name, **arguments), "Done."]), tools=[server], preflight=gate).run_sync("Go.")
    calls = [f"{event.outcome}: {event.text}" for event in result.events if isinstance(event, ToolFinished)]
    print(json.dumps("".join(calls) or result.reason), flush=True)
"""
EVENTS = {"content-type": "text/event-stream"}
DEEP = '{"jsonrpc": "2.0", "id": $ID, "result": {"a": ' + "[" * 120_000 + "]" * 120_000 + "}}"
ENDLESS = {"then": "flood", "flood": " ", "flood_times": 2**20}
# Each reply, with what is said of it after a call, and after a probe.
REPLIES = {
    "endless body": (ENDLESS, "larger than 134,217,728 bytes", "larger than max_bytes"),
    "endless event": (ENDLESS | {"headers": EVENTS, "body": "data: "}, "larger than 134,2", "larger than max_bytes"),
    "endless events": (ENDLESS | {"headers": EVENTS, "flood": ":\n\n"}, "500,000 lines", "larger than max_bytes"),
    "bomb": ({"body": " ", "body_times": 140 * 2**20, "gzip": True}, "larger than 134,2", "larger than max_bytes"),
    "deep": ({"body": DEEP}, "deep|depth|Stack overflow", "at most 100 levels"),
    "drip": ({"then": "drip"}, "timed out after 1 s", "within timeout_seconds"),
}


@pytest.fixture(scope="module")
def capped():
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", CAPPED], stdin=pipe, stdout=pipe, text=True) as process:

        def run(*case):
            print(json.dumps(case), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield run
        process.kill()


@pytest.mark.parametrize("kind", ["mcp", "a2a", "probe"])
@pytest.mark.parametrize("fault", REPLIES)
def test_a_hostile_http_reply_is_refused(fault, kind, capped, remotes):
    reply, after_call, after_probe = REPLIES[fault]
    methods = ["*"] if kind == "probe" else ["tools/call", "SendMessage", "SendStreamingMessage"]
    options = {"replies": dict.fromkeys(methods, reply), "card": {"capabilities": {"streaming": "headers" in reply}}}
    remote, argument = (remotes.a2a(**options), "message") if kind == "a2a" else (remotes.mcp(**options), "text")
    said = capped(kind, remote.url, "echo", {argument: "hi"}, 1 if fault == "drip" else None)
    assert any(words in said for words in (after_probe if kind == "probe" else after_call).split("|")), said
    assert ("was denied" if kind == "probe" else "unknown: ") in said


@pytest.mark.parametrize("fault", ["endless body", "deep"])
def test_a_task_is_cancelled_and_not_polled_again_after_a_hostile_reply(fault, capped, remotes):
    remote = remotes.a2a(task=True, delay=60, replies={"GetTask": [None, REPLIES[fault][0]]})
    assert capped("a2a", remote.url, "echo", {"message": "hi"}, None).startswith("unknown: ")
    assert remote.seen[-3:] == ["SendMessage", "GetTask", "CancelTask"]


@pytest.mark.parametrize(
    ("name", "arguments", "words"),
    [
        ("repeat", {"text": "x", "times": 2**16}, "a line of more than 128 MiB"),
        ("repeat", {"text": "y\n", "times": 100}, "lines that answer no request"),
        ("deep", {}, "nested too deeply"),
        ("repeat", {"text": " ", "times": 1, "pause": 0.02}, "timed out after 1 s"),
    ],
)
def test_hostile_output_of_a_child_process_is_refused(name, arguments, words, capped, scripted):
    said = capped("mcp", scripted(tools=[name]).command, name, arguments, 1 if "pause" in arguments else None)
    assert (said.startswith("unknown: "), words in said) == (True, True), said
