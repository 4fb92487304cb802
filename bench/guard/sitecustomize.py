"""Ends a client that reaches for anything but loopback.

The tests' guard is an audit hook, which also runs on every `id()`, import and frame lookup, and so would slow some
libraries more than others. These wrappers run only when a name is resolved or a socket is aimed.
"""

import os
import socket
import sys

LOOPBACK = (None, "localhost", "127.0.0.1", "::1")


def guard(owner, name, host_in):
    original = getattr(owner, name)

    def guarded(*args, **kwargs):
        host = host_in(*args, **kwargs)
        if (host.decode() if isinstance(host, bytes) else host) not in LOOPBACK:
            print(f"The benchmark uses loopback only, not {host!r}.", file=sys.stderr, flush=True)
            os._exit(1)  # Telemetry code would swallow an exception, and the run would look clean.
        return original(*args, **kwargs)

    setattr(owner, name, guarded)


for name in ("getaddrinfo", "gethostbyname", "gethostbyname_ex"):
    guard(socket, name, lambda host, *_, **__: host)
for name in ("connect", "connect_ex", "sendto"):
    guard(socket.socket, name, lambda *args: args[-1][0] if isinstance(args[-1], tuple) else None)
