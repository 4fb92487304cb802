"""Names this process as a lease's holder, and tells whether another holder is provably dead."""

import contextlib
import os
import socket
import sys
from pathlib import Path


def this_process() -> str:
    return f"{os.getpid()} {_started(os.getpid()) or '-'} {_machine()}"


def is_dead(holder: str) -> bool:
    """False unless it is certain: the holder may be on another machine, or in another container."""
    pid, started, machine = holder.split(" ", 2)
    if machine != _machine() or sys.platform == "win32":
        return False
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return True
    except PermissionError:
        pass
    return started != "-" and _started(int(pid)) not in (started, None)  # A zombie, or a new process with its pid.


def _machine() -> str:
    """Process ids mean the same only within one boot and one namespace."""
    with contextlib.suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()} {boot} {os.readlink('/proc/self/ns/pid')}"
    return socket.gethostname()


def _started(pid: int) -> str | None:
    with contextlib.suppress(OSError):
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return "zombie" if fields[0] == "Z" else fields[19]
    return None
