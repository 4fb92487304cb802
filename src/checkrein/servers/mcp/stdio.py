"""A server's child process: its stderr is kept, and it never outlives us."""

import asyncio
import codecs
import encodings.utf_8
import logging
import os
import shutil
import subprocess
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from typing import Any

from mcp import StdioServerParameters
from mcp.client.stdio import get_default_environment, stdio_client

from ..._base.concurrency import in_thread
from ..client import LARGEST_REPLY
from .settings import MCPSettings

_SHELL = "/bin/sh"
_TAIL_BYTES = 4000
# The SDK starts a server in a process group of its own, but hides its id and kills the group only if the server
# itself will not exit. So the server first reports the id, and a watchdog kills what is left of the group: at once
# when we say so, or after a grace period when our end of its pipe closes because we were killed.
_REPORT_PID = 'echo $$ >&2; exec "$@"'
_WATCHDOG = 'read line || sleep 2; kill -s KILL -- "-$0"'


class ServerProcess:
    def __init__(self, server: MCPSettings) -> None:
        self._server = server
        self._tail = b""
        self._offence = ""
        self._watchdog: subprocess.Popen[bytes] | None = None
        self._watched = threading.Event()
        self._exited = threading.Event()

    @property
    def has_exited(self) -> bool:
        return bool(self._offence) or self._exited.is_set()

    def stop_for(self, offence: str) -> None:
        """Kill the server, which ends every request that waits for it."""
        self._offence = offence
        self._watched.wait(1)
        if self._watchdog and self._watchdog.stdin:
            with suppress(OSError, ValueError):
                os.write(self._watchdog.stdin.fileno(), b"\n")

    async def detail(self) -> str:
        """The end of what the server wrote to stderr, for an error message."""
        if self._offence:
            return f" The server was stopped, as it sent {self._offence}."
        await in_thread(lambda: self._exited.wait(0.3))  # Its last words may still be in the pipe.
        tail = self._tail.decode(errors="replace").strip()
        return f"\nThe server's stderr ended with:\n{tail}" if tail else ""

    async def why_not_started(self, error: Exception) -> str:
        return await self.detail()

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        server = self._server
        program, *arguments = server.command or ()
        environment = get_default_environment() | server.env
        if server.cwd and not server.cwd.is_dir():
            raise FileNotFoundError(f"its working directory {str(server.cwd)!r} does not exist")
        if not shutil.which(
            os.path.join(server.cwd or "", program) if os.sep in program else program, path=environment.get("PATH")
        ):
            raise FileNotFoundError(f"the program {program!r} was not found. Install it, or give its full path")
        if supervised := os.access(_SHELL, os.X_OK):  # On Windows, the SDK's job object does the same.
            program, arguments = _SHELL, ["-c", _REPORT_PID, "sh", program, *arguments]
        parameters = StdioServerParameters(
            command=program, args=arguments, env=server.env, cwd=server.cwd, encoding=BOUNDED_UTF_8
        )
        on_overflow.set(self.stop_for)
        read_end, write_end = os.pipe()
        threading.Thread(target=self._drain, args=[read_end, supervised], name="checkrein-stderr", daemon=True).start()
        try:
            with os.fdopen(write_end, "w") as stderr:
                async with stdio_client(parameters, errlog=stderr) as streams:
                    stderr.close()  # So that the pipe ends when the server does.
                    yield streams
        finally:
            await asyncio.shield(in_thread(self._kill_leftovers))

    def _drain(self, descriptor: int, supervised: bool) -> None:
        with os.fdopen(descriptor, "rb") as pipe:
            if supervised and (pid := pipe.readline().strip()).isdigit():
                self._watchdog = subprocess.Popen(
                    [_SHELL, "-c", _WATCHDOG, pid],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
            self._watched.set()
            while chunk := pipe.read1():
                self._tail = (self._tail + chunk)[-_TAIL_BYTES:]
        self._exited.set()

    def _kill_leftovers(self) -> None:
        self._watched.wait(5)
        if self._watchdog:
            with suppress(OSError):
                self._watchdog.communicate(b"\n")
            self._exited.wait(0.3)


# The SDK reads a line of any length, and an encoding's name is the only hook that it offers for bounding one.
BOUNDED_UTF_8 = "checkrein_bounded_utf_8"
on_overflow: ContextVar[Callable[[str], None]] = ContextVar("on_overflow")


class _Decoder(encodings.utf_8.IncrementalDecoder):
    _line_bytes = 0

    def decode(self, input: Any, final: bool = False) -> str:
        if self._line_bytes > LARGEST_REPLY:
            return ""
        end = input.rfind(b"\n")
        self._line_bytes = len(input) - end - 1 + (self._line_bytes if end < 0 else 0)
        if self._line_bytes > LARGEST_REPLY:
            on_overflow.get()(f"a line of more than {LARGEST_REPLY >> 20} MiB")
        return super().decode(input, final)


_UTF_8 = codecs.lookup("utf-8")
codecs.register({BOUNDED_UTF_8: codecs.CodecInfo(_UTF_8.encode, _UTF_8.decode, incrementaldecoder=_Decoder)}.get)


def _without_traceback(record: logging.LogRecord) -> bool:
    """The SDK logs one for each line that is not a message. It says nothing, and makes a flood slow to refuse."""
    if on_overflow.get(None) and record.funcName == "_parse_line":
        record.exc_info = None
    return True


logging.getLogger("mcp.client.stdio").filters.insert(0, _without_traceback)  # Redaction would format the traceback.
