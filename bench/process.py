"""Runs a command to its end, through pipes or on a terminal, and measures it.

As a program, `python -m bench.process pipe|terminal COMMAND...`, it prints the measures as JSON. A child's peak RSS
starts at its parent's, so a large process must measure through this small one.
"""

import json
import os
import subprocess
import sys
import termios
import time
from contextlib import suppress
from typing import NamedTuple

ROWS, COLUMNS = 40, 104
RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Finished(NamedTuple):
    cpu: float
    wall: float
    rss: int
    output: str
    """Stdout, or all that was written to the terminal."""


def measure(command: list[str], *, terminal: bool) -> Finished:
    ours, theirs = os.openpty() if terminal else os.pipe()
    if terminal:
        termios.tcsetwinsize(theirs, (ROWS, COLUMNS))
    streams = {"stdin": theirs, "stderr": theirs} if terminal else {"stdin": subprocess.DEVNULL}
    began, output = time.perf_counter(), bytearray()
    child = subprocess.Popen(command, stdout=theirs, env=os.environ | {"TERM": "xterm-256color"}, **streams)
    os.close(theirs)
    with suppress(OSError):  # Linux ends a terminal's output with an error.
        while piece := os.read(ours, 2**16):
            output += piece
    os.close(ours)
    _, child.returncode, usage = os.wait4(child.pid, 0)
    if child.returncode:
        sys.exit(f"{command} failed: {output[-2000:].decode(errors='replace')}")
    wall = time.perf_counter() - began
    return Finished(usage.ru_utime + usage.ru_stime, wall, usage.ru_maxrss * RSS_UNIT, output.decode())


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[2:], terminal=sys.argv[1] == "terminal")._asdict()))
