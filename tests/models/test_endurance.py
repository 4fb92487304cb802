"""Streams that never end, or that swell when read, are refused within a memory cap and are not asked for again."""

import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from checkrein import ProviderError
from tests.support.server import Reply
from tests.support.wire import DIALECTS, KEY, agent_on, begins, chunk, fragment, frames, says, sse

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")

MIB = b"x" * 2**20
GZIPPED = {"content-type": "text/event-stream", "content-encoding": "gzip"}


def more_text(provider, text):
    return sse(next(frame for frame in frames(provider, text) if text in json.dumps(frame))).encode()


def floods(provider):
    start, bomb = begins(provider, "Hello"), gzip.compress(MIB * 16) * 99
    yield Reply(start, then=more_text(provider, "word " * 20_000)), "256 MiB"
    yield Reply(start + "data: ", then=MIB), "64 MiB"
    yield Reply(start, then=b"data: " + MIB + b"\n"), "64 MiB"
    yield Reply(start, then=b": ping\n\n" * 9999), "5,000,000 lines"
    yield Reply('{"error": "', 400, then=MIB), "HTTP 400"
    yield Reply("<html>", headers={"content-type": "text/html"}, then=MIB), "got text/html"
    yield Reply(gzip.compress(b"data: "), headers=GZIPPED, then=bomb), "64 MiB"
    yield Reply(b"", 400, GZIPPED, then=bomb), "HTTP 400"
    yield Reply(b'data: {"error": [' + b"{}," * 20_000_000 + b"{}]}\n\n"), "brackets and commas"
    if DIALECTS[provider] == "chat":  # These are slower, and every dialect meets them in the same place.
        yield Reply(start, then=b"data: xy\n" * 9999), "5,000,000 lines"
        yield Reply(sse(*[chunk(reasoning="a", content="b")] * 50_001)), "100,000 calls and other parts"
        yield Reply(sse(*[fragment("[]," * 10**6, id="a")] * 3, chunk("stop"))), "brackets and commas"


@pytest.mark.parametrize("provider", DIALECTS)
def test_a_flood_is_refused_under_a_memory_cap_and_not_asked_for_again(provider, server):
    command = [sys.executable, Path(__file__).with_name("capped_client.py")]
    env = os.environ | {"MALLOC_ARENA_MAX": "1"}  # Each thread's arena would reserve address space that it never uses.
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as client:
        for reply, words in floods(provider):
            server.play(reply)
            settings = {"model": f"{provider}/m", "base_url": server.url, "api_key": KEY}
            print(json.dumps(settings), file=client.stdin, flush=True)
            assert words in client.stdout.readline()
            assert len(server.received) == 1, words


@pytest.mark.parametrize("provider", DIALECTS)
@pytest.mark.parametrize(
    "drip", [b"x", b": ping\n\n", b"event: ping\ndata: {}\n\n"], ids=["bytes", "comments", "pings"]
)
async def test_a_slow_drip_meets_the_total_timeout_and_is_not_asked_for_again(provider, drip, server):
    server.play(Reply(begins(provider, "Hello"), then=drip, pause=0.01))
    with pytest.raises(ProviderError, match="total_timeout"):
        await agent_on(server, provider, network={"total_timeout": 0.3}).run("Go.")
    assert len(server.received) == 1


async def test_keep_alives_are_not_silence(server):
    server.play(Reply(then=b": ping\n\n", pause=0.01))
    with pytest.raises(ProviderError, match="total_timeout"):
        await agent_on(server, network={"idle_timeout": 0.5, "total_timeout": 1, "retries": 0}).run("Go.")


async def test_keep_alives_after_the_reply_do_not_hold_the_run(server):
    server.play(Reply(says("ollama", "Done."), then=b"data: {}\n\n", pause=0.01))
    assert (await agent_on(server).run("Go.")).output == "Done."


@pytest.mark.parametrize("provider", DIALECTS)
async def test_a_frame_of_deep_json_is_refused(provider, server):
    server.play(sse('{"a": ' + "[" * 1_000_000 + "]" * 1_000_000 + "}"))
    with pytest.raises(ProviderError, match="makes no sense"):
        await agent_on(server, provider, network={"retries": 0}).run("Go.")


async def test_deep_json_that_would_be_kept_and_sent_back_is_refused(server):
    deep = json.loads("[" * 300 + "]" * 300)
    server.play(sse(chunk(reasoning_details=deep), chunk("stop", content="Hi.")))
    with pytest.raises(ProviderError, match="makes no sense"):
        await agent_on(server, network={"retries": 0}).run("Go.")


@pytest.mark.parametrize("provider", DIALECTS)
async def test_a_huge_index_is_only_a_name(provider, server, add):
    calling = says(provider, calls=[("a", "add", {"a": 1, "b": 2})])
    huge = calling.replace('index": 0', f'index": {2**62}').replace('index": 2', f'index": {2**62}')
    server.play(huge, says(provider, "Done."))
    assert (await agent_on(server, provider, tools=[add]).run("Go.")).output == "Done."
    assert add.calls == [(1, 2)]


async def test_arguments_that_seem_to_start_again_at_every_piece_are_read_whole(server):
    pieces = ['{"text": "', *["{a}"] * 50_000, '"}']
    server.play(sse(*(fragment(piece, "note", id="a", index=0) for piece in pieces), chunk("stop")))
    result = await agent_on(server, max_turns=1).run("Go.")
    assert result.messages[1]["content"][0]["arguments"] == {"text": "{a}" * 50_000}
