"""What stands before every hosted server: it logs each request, checks the token, and plays scripted faults.

Options, all of which can change while it runs:

- `token`: the bearer token that every request needs. With `open_card`, the card needs none.
- `replies`: maps a request's `what`, or "*", to a reply that replaces the server's own, or to a list of them to play
  in order. A reply has a `status` and `headers`, and one of `json`, `result` or `error` (sent as JSON-RPC) and `body`
  (text, one byte per character). `gzip` compresses it. `then` is "stall", "cut", "drip" or "flood", in place of a
  proper end; a flood repeats the text `flood` for ever. "$ID" in either text stands for the request's id, and
  `body_times` and `flood_times` multiply them.
  `{"hang": true}` sends nothing at all.
"""

import asyncio
import gzip
import json
from contextlib import suppress

from starlette.requests import Request


class Front:
    def __init__(self, app, options):
        self.app = app
        self.options = options
        self.requests = []

    async def __call__(self, scope, receive, send):
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        request = Request(scope, receive)
        body, message = await request.body(), {}
        with suppress(ValueError):
            message = json.loads(body)
        what = message.get("method") or ("card" if scope["path"].endswith("card.json") else request.method)
        entry = {"what": what, "verb": request.method, "path": scope["path"], "query": scope["query_string"].decode()}
        self.requests.append({**entry, "headers": dict(request.headers), "body": body.decode()})
        if (reply := self.scripted(what, request)) is not None:
            return await play(reply, message.get("id"), receive, send)
        unread = [{"type": "http.request", "body": body}]

        async def receive_again():
            return unread.pop() if unread else await receive()

        return await self.app(scope, receive_again, send)

    def scripted(self, what, request):
        token = None if what == "card" and self.options.get("open_card") else self.options.get("token")
        if token and request.headers.get("authorization") != f"Bearer {token}":
            return {"status": 401, "headers": {"www-authenticate": "Bearer"}}
        if what == "server/discover" and self.options.get("legacy"):
            return {"status": 400, "error": {"code": -32600, "message": "Missing session ID"}}
        replies = self.options.get("replies") or {}
        reply = replies.get(what, replies.get("*"))
        return (reply.pop(0) if reply else None) if isinstance(reply, list) else reply


async def play(reply, request_id, receive, send):
    if reply.get("hang"):
        await receive()
        return

    def text(name):
        return reply.get(name, "").replace("$ID", json.dumps(request_id)).encode("latin-1") * reply.get(
            f"{name}_times", 1
        )

    rpc = {name: reply[name] for name in ("result", "error") if name in reply}
    document = {"jsonrpc": "2.0", "id": request_id, **rpc} if rpc else reply.get("json")
    body = text("body") if document is None else json.dumps(document).encode()
    headers = {"content-type": "application/json", **reply.get("headers", {})}
    if reply.get("gzip"):
        body, headers["content-encoding"] = gzip.compress(body, 1), "gzip"
    encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
    await send({"type": "http.response.start", "status": reply.get("status", 200), "headers": encoded})
    await send({"type": "http.response.body", "body": body, "more_body": "then" in reply})
    if reply.get("then") in ("stall", "drip", "flood"):
        gone, more = asyncio.create_task(receive()), b" " if reply["then"] == "drip" else text("flood")
        while not (await asyncio.wait([gone], timeout=0 if reply["then"] == "flood" else 0.02))[0]:
            if more:
                await send({"type": "http.response.body", "body": more, "more_body": True})
