"""A handshake-era MCP server that asks a question for each call, once N calls have come: `asks_on_stdio.py N`."""

import json
import sys

calls = []


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


for message in map(json.loads, sys.stdin):
    match message.get("method"):
        case "initialize":
            info = {"name": "asks", "version": "1"}
            send(id=message["id"], result={"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": info})
        case "tools/list":
            send(id=message["id"], result={"tools": [{"name": "book", "inputSchema": {"type": "object"}}]})
        case "tools/call":
            calls.append(message)
            for call in calls if len(calls) == int(sys.argv[1]) else ():
                question = {"message": "Sign in.", "mode": "url", "url": "https://pay.example", "elicitationId": "1"}
                send(id=f"for {call['id']}", method="elicitation/create", params=question)
            replies = []
        case None:
            replies.append(message)
            for reply in replies if len(replies) == len(calls) else ():
                text = reply.get("result", {}).get("action", "refused")
                send(id=int(reply["id"].removeprefix("for ")), result={"content": [{"type": "text", "text": text}]})
        case _ if "id" in message:
            send(id=message["id"], error={"code": -32601, "message": "Method not found"})
