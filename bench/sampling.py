"""Takes one sample: starts a client process, and checks what the server saw of it."""

import http.client
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from .environments import CACHE, ROOT
from .lineup import AGENT_IMPORTS
from .workloads import COMPARED, WIDE

_PATIENCE = 300  # Seconds.


class Sample(NamedTuple):
    cpu: float
    wall: float
    rss: int
    disk: int = 0


class CheckFailed(Exception):
    pass


def take_sample(contender: str, name: str, size: int, programs: Path, port: int) -> Sample:
    _tally(port)  # Drops what a failed sample left.
    url, python, began = f"http://127.0.0.1:{port}", programs / "python", time.time()
    if name in WIDE:
        taken = _run(python, "bench.wide", url, name, str(size), sys.executable)
    elif name in COMPARED:
        module, *options = contender.replace("-", "_").split("+")
        taken = _run(python, "bench.client", module, url, name, *options, *["journal.db"] * COMPARED[name].journalled)
        if COMPARED[name].cold:
            taken["wall"] = taken["answered"] - began
    else:
        statement = AGENT_IMPORTS[contender]
        commands = {
            "import": [python, "-c", f"import {statement.split()[1].partition('.')[0]}"],
            "import-agent": [python, "-c", statement],
            "help": [programs / "checkrein", "--help"],
        }
        taken = _run(python, "bench.process", "pipe", *commands[name])
    requests = taken.get("requests", 0)
    if (seen := _tally(port)) != {"requests": requests, "faults": []}:
        raise CheckFailed(f"Expected {requests} requests and no faults; the server saw {seen}.")
    return Sample(taken["cpu"], taken["wall"], taken["rss"], taken.get("disk", 0))


def _run(python: Path, *arguments: str | Path) -> dict[str, float]:
    # The system's temporary folder may be in memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(dir=CACHE) as home:
        # Nothing is inherited: no key, proxy or tracing switch of the caller's reaches a client.
        env = {"HOME": home, "PATH": os.defpath, "PYTHONPATH": f"{ROOT / 'bench' / 'guard'}{os.pathsep}{ROOT}"}
        command = [python, "-m", *arguments]
        try:
            done = subprocess.run(command, cwd=home, env=env, capture_output=True, text=True, timeout=_PATIENCE)
        except subprocess.TimeoutExpired:
            raise CheckFailed(f"No answer in {_PATIENCE} s.") from None
    if done.returncode:
        raise CheckFailed(done.stderr[-2000:].strip() or f"Exit code {done.returncode}.")
    return json.loads(done.stdout)


def _tally(port: int) -> object:
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/tally")
        return json.load(connection.getresponse())
