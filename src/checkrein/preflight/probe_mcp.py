"""The MCP handshake: `server/discover`, then `initialize` for older servers. It lists and calls no tool."""

import asyncio
from contextlib import suppress

from .probe import SESSION_HEADER, Probe

STATELESS_REVISION = "2026-07-28"
SESSION_REVISIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
CLOSING_SECONDS = 1

_ACCEPT = {"accept": "application/json, text/event-stream"}
_CLIENT = {"name": "checkrein-preflight", "version": "1"}


async def probe_mcp(probe: Probe) -> None:
    # A card belongs to a whole origin, and says nothing of one MCP server on it.
    probe.note("agent_card_resolves", "unknown", "an MCP server has no agent card")
    probe.note("agent_card_signed", "unknown", "an MCP server has no agent card")
    if not await _discover(probe):
        await _initialize(probe)


async def close_sessions(probe: Probe) -> None:
    """Runs after a deadline or a cancellation too. Some servers open a session even for a request that they refuse."""
    with suppress(Exception):  # What was observed stands, whether or not the server lets a session be closed.
        async with asyncio.timeout(CLOSING_SECONDS):
            for session in probe.sessions:
                await probe.client.delete(probe.target.url, headers={**_ACCEPT, SESSION_HEADER: session})


async def _discover(probe: Probe) -> bool:
    meta = {"protocolVersion": STATELESS_REVISION, "clientCapabilities": {}, "clientInfo": _CLIENT}
    params = {"_meta": {f"io.modelcontextprotocol/{name}": value for name, value in meta.items()}}
    headers = {**_ACCEPT, "mcp-protocol-version": STATELESS_REVISION, "mcp-method": "server/discover"}
    answer = await probe.call(probe.target.url, "server/discover", params, headers)
    versions = answer.part("result").get("supportedVersions")
    if answer.status != 200 or not isinstance(versions, list) or STATELESS_REVISION not in versions:
        return False
    probe.note("protocol_handshake", "proven", "it answered MCP server/discover")
    return True


async def _initialize(probe: Probe) -> None:
    params = {"protocolVersion": SESSION_REVISIONS[0], "capabilities": {}, "clientInfo": _CLIENT}
    answer = await probe.call(probe.target.url, "initialize", params, _ACCEPT)
    result = answer.part("result")
    described = all(isinstance(result.get(name), dict) for name in ("capabilities", "serverInfo"))
    if answer.status == 200 and described and result.get("protocolVersion") in SESSION_REVISIONS:
        probe.note("protocol_handshake", "proven", "it answered MCP initialize")
    else:
        detail = (
            f"neither server/discover nor initialize got an MCP result (HTTP {answer.status}); check the URL's path"
        )
        probe.note_miss("protocol_handshake", answer, detail)
