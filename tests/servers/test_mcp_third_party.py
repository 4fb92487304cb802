"""Servers that other people wrote."""

import json
import shutil
import subprocess

import pytest

from checkrein import MCP, Mock
from tests.support.calling import make_calls
from tests.support.needs import require
from tests.support.processes import BIN, free_port, npm_server, serving
from tests.support.vendor_types import check_request
from tests.support.wire import DIALECTS, agent_on, says


async def test_git(tmp_path):
    require(shutil.which("git"), "git")
    git = ["git", "-C", tmp_path, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "Teach the kettle to whistle"], check=True)
    server = MCP([BIN / "mcp-server-git"], allow=["git_log"])
    calls = [Mock.call("git_log", repo_path=str(tmp_path)), Mock.call("git_reset", repo_path=str(tmp_path))]
    log, reset = await make_calls([server], *calls)
    assert ("Teach the kettle to whistle" in log.text, reset.outcome) == (True, "not_run")


async def test_time():
    noon = {"source_timezone": "UTC", "time": "12:00"}
    calls = [Mock.call("convert_time", **noon, target_timezone=zone) for zone in ("Asia/Tokyo", "Nowhere/Land")]
    tokyo, nowhere = await make_calls([MCP([BIN / "mcp-server-time"], allow="*")], *calls)
    assert "T21:00" in json.loads(tokyo.text)["target"]["datetime"]
    assert nowhere.outcome == "error"


async def test_filesystem(tmp_path):
    server = MCP([*npm_server("server-filesystem"), tmp_path], allow=["write_file", "read_text_file"])
    note = str(tmp_path / "note.txt")
    calls = [Mock.call("write_file", path=note, content="é"), Mock.call("read_text_file", path=note)]
    _, read, outside = await make_calls([server], *calls, Mock.call("read_text_file", path=__file__))
    assert ((tmp_path / "note.txt").read_text(), read.text, outside.outcome) == ("é", "é", "error")


@pytest.fixture(params=["stdio", "http"])
def everything(request):
    command, port = npm_server("server-everything"), free_port()
    if request.param == "stdio":
        yield MCP(command, allow="*")
        return
    with serving([*command, "streamableHttp"], port, PORT=str(port)):
        yield MCP(f"http://127.0.0.1:{port}/mcp", allow="*")


async def test_everything_gives_text_images_links_and_resources(everything):
    total, image, links, blob = await make_calls(
        [everything],
        Mock.call("get-sum", a=1, b=2),
        Mock.call("get-tiny-image"),
        Mock.call("get-resource-links", count=1),
        Mock.call("get-resource-reference", resourceType="Blob", resourceId=1),
    )
    assert "is 3" in total.text
    assert image.media[0].data.startswith(b"\x89PNG")
    assert "demo://" in links.text
    assert (blob.media, "[Resource demo://" in blob.text) == ((), True)  # Its blob is text/plain.


@pytest.mark.parametrize("provider", DIALECTS)
async def test_real_tool_definitions_and_images_fit_each_vendors_request_types(provider, server):
    server.play(says(provider, calls=[("a", "get-tiny-image", {})]), says(provider, "Done."))
    await agent_on(server, provider, tools=[MCP(npm_server("server-everything"), allow="*")]).run("Go.")
    check_request(provider, server.bodies[1])
    assert "iVBORw0KGgo" in json.dumps(server.bodies[1])
