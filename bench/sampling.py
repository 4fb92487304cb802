"""Takes one sample: starts a client process, and checks what the server saw of it."""

import http.client
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from .environments import CACHE, ROOT
from .lineup import Contender
from .script import KEY, SYSTEM
from .workloads import WORKLOADS

_PATIENCE = 300  # Seconds.


class Sample(NamedTuple):
    cpu: float
    wall: float
    rss: int = 0
    disk: int = 0


class CheckFailed(Exception):
    pass


@contextmanager
def scripted_server() -> Iterator[int]:
    """Gives the port. The server is a process apart, so that its CPU is not counted."""
    with subprocess.Popen([sys.executable, "-m", "bench.server"], cwd=ROOT, stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout
            yield int(server.stdout.readline())
        finally:
            server.terminate()


def take_sample(contender: Contender, name: str, programs: Path, port: int) -> Sample:
    _tally(port)  # Drops what a failed sample left.
    # The system's temporary folder may be in memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(dir=CACHE if contender.journalled else None) as home:
        measure = _command_line if contender.interface == "cli" else _library
        sample, requests = measure(contender, name, programs, f"http://127.0.0.1:{port}", Path(home))
    if (seen := _tally(port)) != {"requests": requests, "faults": []}:
        raise CheckFailed(f"Expected {requests} requests and no faults; the server saw {seen}.")
    return sample


def _library(contender: Contender, name: str, programs: Path, url: str, home: Path) -> tuple[Sample, int]:
    workload, began = WORKLOADS[name], time.time()
    module, *transport = contender.library.replace("-", "_").split("+")
    options = [contender.model, contender.interface] if contender.model else transport
    if contender.journalled:
        options.append(str(home / "journal.db"))
    taken = json.loads(_run([programs / "python", "-m", "bench.client", module, url, name, *options], home))
    if workload.cold:
        return Sample(taken["cpu"], taken["answered"] - began, taken["rss"]), workload.requests
    sample = Sample(taken["cpu"], taken["wall"], taken["rss"], taken["disk"])
    return sample, workload.warm_up.requests + workload.requests


def _command_line(contender: Contender, name: str, programs: Path, url: str, home: Path) -> tuple[Sample, int]:
    """The whole process, with no tools."""
    script, file = WORKLOADS[name].script._replace(turns=0, tools=0), home / "agent.yaml"
    file.write_text(f"model: {contender.model}\nbase_url: {url}\napi_key: {KEY}\nsystem: {SYSTEM}\n")
    cpu, wall = _children_cpu(), time.perf_counter()
    answer = _run([programs / "checkrein", "run", file, script.prompt], home)
    sample = Sample(_children_cpu() - cpu, time.perf_counter() - wall)
    if answer.strip() != "".join(script.answer()):
        raise CheckFailed(f"wrong answer: {answer!r:.200}")
    return sample, 1


def _run(command: list[str | Path], home: Path) -> str:
    # Nothing is inherited: no key, proxy or tracing switch of the caller's reaches a client.
    env = {"HOME": str(home), "PATH": os.defpath, "PYTHONPATH": f"{ROOT / 'bench' / 'guard'}{os.pathsep}{ROOT}"}
    try:
        done = subprocess.run(command, cwd=home, env=env, input="", capture_output=True, text=True, timeout=_PATIENCE)
    except subprocess.TimeoutExpired:
        raise CheckFailed(f"No answer in {_PATIENCE} s.") from None
    if done.returncode:
        raise CheckFailed(done.stderr[-2000:].strip() or f"Exit code {done.returncode}.")
    return done.stdout


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _tally(port: int) -> object:
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/tally")
        return json.load(connection.getresponse())
