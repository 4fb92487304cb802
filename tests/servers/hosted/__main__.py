"""The process behind `remotes.py`: it takes orders on stdin, and ends when stdin does."""

import asyncio
import importlib
import itertools
import json
import logging
import os
import socket
import sys

import uvicorn

from tests.support.guard import sitecustomize  # noqa: F401

from .front import Front


class Hosted:
    """Options: `host` (a loopback address), `port`, `name` (the host name in its URLs) and `tls` (a PEM file)."""

    def __init__(self, kind, options):
        host = options.get("host", "127.0.0.1")
        self.socket = socket.create_server((host, options.get("port", 0)))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        port = self.socket.getsockname()[1]
        origin = f"{'https' if options.get('tls') else 'http'}://{options.get('name', host)}:{port}"
        app, facts = importlib.import_module(f".{kind}_app", __package__).build(origin, options)
        self.facts = {"port": port, "origin": origin, "url": origin, **facts}
        self.front = Front(app, options)
        config = uvicorn.Config(self.front, log_config=None, ws="none", ssl_certfile=options.get("tls"))
        config.load()
        self.server = uvicorn.Server(config)
        self.server.lifespan = config.lifespan_class(config)

    async def start(self):
        await self.server.startup([self.socket])

    def stop(self):
        for listener in self.server.servers:
            listener.close()
        for connection in list(self.server.server_state.connections):
            connection.transport.abort()


async def main():
    servers, numbers = {}, itertools.count()
    while line := await asyncio.to_thread(sys.stdin.readline):
        order, given = json.loads(line)
        server, answer = servers.get(given.get("id")), None
        match order:
            case "start":
                server = servers[number := next(numbers)] = Hosted(**given)
                await server.start()
                answer = {"id": number, **server.facts}
            case "set":
                server.front.options.update(given["options"])
            case "requests":
                answer = server.front.requests
            case "stop":
                server.stop()
            case "clear":
                while servers:
                    _, server = servers.popitem()
                    server.stop()
                    await server.server.lifespan.shutdown()
        print(json.dumps(answer), flush=True)
    os._exit(0)


logging.disable()  # The faults that tests ask for would fill the output.
asyncio.run(main())
