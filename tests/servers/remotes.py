"""Real MCP and A2A servers, and a stand-in for the Guild, each on a loopback port of its own.

One other process hosts them all, so a server starts in milliseconds and may use other SDK versions than the test.
This side needs only the standard library. The options are described in `hosted/`.
"""

import json
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

CALLS = ("tools/call", "SendMessage", "SendStreamingMessage", "message/send", "message/stream")


class Remote:
    def __init__(self, ask, kind, options):
        self._ask = ask
        started = ask("start", kind=kind, options=options)
        self._id = started["id"]
        self.port, self.origin, self.url = started["port"], started["origin"], started["url"]
        self.card, self.key = started.get("card"), started.get("key")  # an A2A agent's card and public JWK

    def set(self, **options):
        """Changes options while the server runs."""
        self._ask("set", id=self._id, options=options)

    def stop(self):
        """Closes the port. What it received can still be read."""
        self._ask("stop", id=self._id)

    @property
    def requests(self):
        """All that arrived, refused or not: dicts of `what`, `verb`, `path`, `query`, `headers` and `body`."""
        return self._ask("requests", id=self._id)

    @property
    def seen(self):
        """Each request's `what`: its JSON-RPC method, or "card", or else its HTTP verb."""
        return [request["what"] for request in self.requests]

    @property
    def calls(self):
        """How many protected calls arrived."""
        return sum(what in CALLS for what in self.seen)

    @property
    def discoveries(self):
        """How often the tools were listed, or the card fetched."""
        return sum(what in ("tools/list", "card") for what in self.seen)


class Remotes:
    """`with Remotes() as host` starts the process; `with host.scope()` stops the servers started inside it."""

    def __init__(self, python=sys.executable):
        pipe, root = subprocess.PIPE, Path(__file__).parents[2]
        command = [python, "-m", "tests.servers.hosted"]
        self._process = subprocess.Popen(command, cwd=root, stdin=pipe, stdout=pipe, text=True)
        self._asking = threading.Lock()

    def mcp(self, **options):
        return Remote(self._ask, "mcp", options)

    def asking(self, **options):
        return Remote(self._ask, "asking", options)

    def oauth(self, **options):
        return Remote(self._ask, "oauth", options)

    def a2a(self, **options):
        return Remote(self._ask, "a2a", options)

    def guild(self, **options):
        return Remote(self._ask, "guild", options)

    @contextmanager
    def scope(self):
        try:
            yield self
        finally:
            self._ask("clear")

    def _ask(self, order, **arguments):
        with self._asking:
            print(json.dumps([order, arguments]), file=self._process.stdin, flush=True)
            line = self._process.stdout.readline()
        assert line, "The servers' process ended; its error is on stderr."
        return json.loads(line)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._process.kill()
        self._process.__exit__(*error)
