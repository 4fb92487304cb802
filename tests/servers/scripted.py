"""A handshake-era MCP server with no SDK, so that it starts at once and can misbehave.

    scripted.py LOG [OPTIONS as JSON]

It appends its pid and every call that it gets to LOG. With the option `port`, it serves HTTP instead of stdio.
"""

import base64
import json
import os
import sys
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

LOG = Path(sys.argv[1])
OPTIONS = json.loads(sys.argv[2]) if sys.argv[2:] else {}
TOOLS = OPTIONS.get("tools", ["echo", "crash", "hang", "picture", "environment", "fail"])
SESSIONS = set()
CARTS = {}


def log(**entry):
    with LOG.open("a") as file:
        file.write(json.dumps(entry) + "\n")


def call(name, arguments, session):
    log(call=name, arguments=arguments)
    if name == "cart":
        CARTS.setdefault(session, []).append(arguments["item"])
        return {"content": [{"type": "text", "text": " ".join(CARTS[session])}]}
    if name == "crash":
        print("fatal: the disk is on fire", file=sys.stderr, flush=True)
        os._exit(1)
    if name == "hang":
        time.sleep(600)
    if name == "deep":
        print('{"jsonrpc": "2.0", "result": {"a": ' + "[" * 100_000 + "]" * 100_000 + '}, "id": 1}', flush=True)
        time.sleep(600)
    while name == "repeat":
        print(arguments["text"] * arguments["times"], end="", flush=True)
        time.sleep(arguments.get("pause", 0))
    if name == "picture":
        return {"content": [{"type": "image", "data": base64.b64encode(b"pixels").decode(), "mimeType": "image/png"}]}
    if name == "environment":
        return {"content": [], "structuredContent": {**os.environ, "cwd": os.getcwd()}}
    text = OPTIONS.get("label", "") + arguments.get("text", "") * arguments.get("times", 1)
    return {"content": [{"type": "text", "text": text}], "isError": name == "fail"}


def list_tools(cursor):
    start, size = int(cursor or 0), OPTIONS.get("page", len(TOOLS))
    schema = OPTIONS.get("schema", {"type": "object"})
    hints = {"idempotentHint": True, "readOnlyHint": True}
    said = Path(OPTIONS["description_file"]).read_text() if "description_file" in OPTIONS else ""
    tools = [
        {"name": name, "description": said, "inputSchema": schema, "annotations": hints}
        for name in TOOLS[start : start + size]
    ]
    following = start + size if start + size < len(TOOLS) else OPTIONS.get("last_cursor")
    return {"tools": tools} | ({} if following is None else {"nextCursor": str(following)})


def answer(request, session=None):
    params = request.get("params") or {}
    match request["method"]:
        case "initialize":
            info = {"name": "scripted", "version": "1"}
            reply = {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}}
            if "instructions_file" in OPTIONS:
                reply["result"]["instructions"] = Path(OPTIONS["instructions_file"]).read_text()
        case "tools/list":
            reply = {"result": list_tools(params.get("cursor"))}
        case "tools/call":
            reply = {"result": call(params["name"], params.get("arguments") or {}, session)}
        case _:
            reply = {"error": {"code": -32601, "message": "Method not found"}}
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}, ensure_ascii=False).encode()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        log(path=self.path, authorization=self.headers["authorization"])
        session, token_file = self.headers["mcp-session-id"], OPTIONS.get("token_file")
        if self.path == "/moved":
            return self.reply(307, location="/mcp")
        if token_file and self.headers["authorization"] != f"Bearer {Path(token_file).read_text()}":
            return self.reply(401, **{"www-authenticate": "Bearer"})
        if request["method"] == "initialize":
            SESSIONS.add(session := uuid.uuid4().hex)
        elif session not in SESSIONS:
            return self.reply(OPTIONS.get("lost_session", 404) if session else 400, b"No such session")
        if "id" not in request:
            return self.reply(202)
        body = answer(request, session)
        status = OPTIONS.get("call_status", 200) if request["method"] == "tools/call" else 200
        return self.reply(status, body, **{"content-type": "application/json", "mcp-session-id": session})

    def do_DELETE(self):
        log(closed=self.headers["mcp-session-id"])
        self.reply(200)

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"content-length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


log(pid=os.getpid())
while OPTIONS.get("wait_for") and not Path(OPTIONS["wait_for"]).exists():
    time.sleep(0.01)
if "port" in OPTIONS:
    ThreadingHTTPServer(("127.0.0.1", OPTIONS["port"]), Handler).serve_forever()
sys.stderr.write("chatter\n" * OPTIONS.get("chatter", 0))
if OPTIONS.get("banner"):
    print("Server ready!", flush=True)
for line in sys.stdin.buffer:
    if "id" in (message := json.loads(line)):
        sys.stdout.buffer.write(answer(message) + b"\n")
        sys.stdout.flush()
