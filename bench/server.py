"""The scripted model, as a process that prints its port. `GET /tally` reports, and forgets, what it has seen."""

import asyncio
import itertools
import json
import re
import resource
import time
from contextlib import suppress

from .script import EARLIER, RESULT, SYSTEM, Script, call, result
from .wire import Reply, events

_STREAM_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_TOOL_MESSAGE = re.compile(r'"role": ?"tool"|"tool_result"|"function_call_output"|"functionResponse"')
_ARGUMENT_PIECE = 12  # Characters: arguments arrive a few tokens at a time.


class Server:
    def __init__(self) -> None:
        self._requests = 0
        self._faults: set[str] = set()
        self._ids = itertools.count()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with suppress(asyncio.IncompleteReadError, ConnectionError):
                while True:
                    head = (await reader.readuntil(b"\r\n\r\n")).decode()
                    if length := re.search(r"(?i)content-length: (\d+)", head):
                        await self._reply(head.split()[1], (await reader.readexactly(int(length[1]))).decode(), writer)
                    else:
                        self._tally(writer)
        finally:
            writer.close()

    def _tally(self, writer: asyncio.StreamWriter) -> None:
        body = json.dumps({"requests": self._requests, "faults": sorted(self._faults)}).encode()
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body))
        self._requests, self._faults = 0, set()

    async def _reply(self, path: str, body: str, writer: asyncio.StreamWriter) -> None:
        script, results = Script.found_in(body), RESULT.findall(body)
        self._requests += 1
        self._faults.update(_faults(path, body, script, results))
        tool, pieces = None, script.answer()
        if len(results) < script.turns and not self._faults:  # A client with no turn limit would go on for ever.
            tool, arguments = ("agent_0", {"message": f"Item {len(results)}?"}) if script.agents else call(len(results))
            pieces = re.findall(f".{{1,{_ARGUMENT_PIECE}}}", json.dumps(arguments))
        reply = Reply(f"{next(self._ids):024}", tool, pieces, input_tokens=len(body) // 4)
        chunks = [b"%x\r\n%b\r\n" % (len(event), event) for event in events(path, reply)]
        chunks[0], chunks[-1] = _STREAM_HEAD + chunks[0], chunks[-1] + b"0\r\n\r\n"
        if script.rate:
            began = time.monotonic()  # A fixed schedule: a model does not wait for a slow reader.
            for number, chunk in enumerate(chunks[: script.deltas], 1):
                writer.write(chunk)
                await writer.drain()
                await asyncio.sleep(began + number / script.rate - time.monotonic())
            del chunks[: script.deltas]
        writer.write(b"".join(chunks))
        await writer.drain()


def _faults(path: str, body: str, script: Script, results: list[str]) -> list[str]:
    request = json.loads(body)
    offered = set(re.findall(r'"name": "(\w+)"', json.dumps(request.get("tools"))))
    expected = [result(turn) for turn in range(len(_TOOL_MESSAGE.findall(body)))]
    checks = {
        "a request did not ask for a stream": request.get("stream") or path.endswith("alt=sse"),
        "a request lacked the system prompt": SYSTEM in body,
        "a request offered the wrong tools": offered - {"read_cut_result"} == set(script.tool_names),
        "a request lost some of the history": body.count(EARLIER) == script.history,
        "a request lost or changed a tool's result": results == expected,
    }
    return [fault for fault, passed in checks.items() if not passed]


async def main() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    server = await asyncio.start_server(Server().serve, "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        asyncio.run(main())
