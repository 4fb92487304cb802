"""Starting, watching and finding the servers that tests use."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from tests.support.needs import ROOT, require

SERVERS = ROOT / "tests" / "servers"
BIN = Path(sys.executable).parent


class Scripted:
    """One `servers/scripted.py`, and what it has logged."""

    def __init__(self, log, **options):
        self.log = log
        self.url = f"http://127.0.0.1:{options.get('port')}/mcp"
        self.port = options.get("port")
        self.command = [sys.executable, str(SERVERS / "scripted.py"), str(log), json.dumps(options)]

    def logged(self, key):
        lines = self.log.read_text().splitlines() if self.log.exists() else []
        return [entry[key] for entry in map(json.loads, lines) if key in entry]

    def serving(self):
        return serving(self.command, self.port)


def npm_server(name):
    script = SERVERS / "node_modules" / "@modelcontextprotocol" / name / "dist" / "index.js"
    require(shutil.which("node") and script.exists(), f"Node and {name}; `make test` installs it if npm is there")
    return ["node", "-r", str(SERVERS / "loopback.cjs"), str(script)]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True, check=False).stdout
    return state.strip()[:1] not in ("", "Z")


@contextmanager
def serving(command, port, **env):
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, env=os.environ | env, stdout=quiet, stderr=quiet) as process:
        try:
            wait_until(lambda: is_listening(port) or process.poll() is not None)
            assert process.poll() is None, f"{command} did not start"
            yield process
        finally:
            process.kill()
