"""A model server on loopback that plays scripted replies and keeps what it received."""

import json
import random
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Reply:
    body: str | bytes = ""
    status: int = 200
    headers: dict = field(default_factory=lambda: {"content-type": "text/event-stream"})
    cut: bool = False  # drop the connection inside the chunked body
    stall: bool = False  # go silent after the body
    split: int | None = None  # a seed for splitting the body at arbitrary bytes
    then: bytes = b""  # sent after the body, again and again, until the client hangs up
    pause: float = 0  # seconds between those


def failure(status, message="it broke", **headers):
    headers = {name.replace("_", "-"): str(value) for name, value in headers.items()}
    return Reply(json.dumps({"error": {"message": message}}), status, {"content-type": "application/json", **headers})


@dataclass
class Received:
    path: str
    headers: dict
    body: dict
    port: int
    at: float


class ModelServer(ThreadingHTTPServer):
    """Serves `replies` in order, and the last one again and again. A reply may be a function of the request body."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.replies = []
        self.received = []
        self.stopping = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()

    def play(self, *replies):
        self.replies = list(replies)
        self.received = []

    @property
    def bodies(self):
        return [request.body for request in self.received]

    def stop(self):
        self.stopping.set()
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        server.received.append(Received(self.path, headers, body, self.client_address[1], time.monotonic()))
        reply = server.replies[min(len(server.received), len(server.replies)) - 1]
        reply = reply(body) if callable(reply) else reply
        reply = reply if isinstance(reply, Reply) else Reply(reply)
        self.send_response(reply.status)
        for name, value in {**reply.headers, "transfer-encoding": "chunked"}.items():
            self.send_header(name, value)
        self.end_headers()
        for piece in pieces(reply):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        while reply.then and not server.stopping.wait(reply.pause):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(reply.then), reply.then))
        if reply.stall:
            server.stopping.wait()
        if reply.cut or reply.stall:
            time.sleep(0.05)  # lets the client read the body before it sees the break
            self.close_connection = True
            with suppress(OSError):
                self.connection.shutdown(socket.SHUT_RDWR)
        else:
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass


def pieces(reply):
    data = reply.body.encode() if isinstance(reply.body, str) else reply.body
    if reply.split is None:
        yield from [data] if data else []
        return
    rng, start = random.Random(reply.split), 0
    while start < len(data):
        end = start + rng.choice([1, 1, 2, 3, 7, 30, 90])
        yield data[start:end]
        time.sleep(0.0003)  # or the kernel joins the pieces again
        start = end
