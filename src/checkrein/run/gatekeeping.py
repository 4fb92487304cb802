"""The gate and the pins within a run: before first contact, at each step, and at each call."""

from collections.abc import Sequence

from ..errors import EndpointDenied
from ..events import EndpointObserved, ToolWithheld
from ..remote.gate import Finding
from ..remote.server import Server
from ..tasks import together
from ..tools.base import Tool
from .context import Run
from .plan import Plan

_CHANGED = "Its definition has changed since the server was first listed."


async def examine(plans: Sequence[Plan], servers: Sequence[Server]) -> list[Finding]:
    """What the gates make of the servers. A sub-agent answers to every gate that was set above it, too."""
    gates = list(dict.fromkeys(plan.gate for plan in plans if not plan.gate.is_default)) or [plans[0].gate]
    findings = [finding for gate in gates for finding in await gate.examine(servers)]
    denied = {finding.server for finding in findings if not finding.decision}
    for finding in findings:
        if finding.server not in denied:
            finding.server.trust(finding.observation)
    return findings


def refuse_denied(findings: Sequence[Finding]) -> None:
    if denials := [
        f"{it.server.name!r} ({it.observation.endpoint}) was {it.decision}." for it in findings if not it.decision
    ]:
        raise EndpointDenied(" ".join(f"The server {denial}" for denial in denials))


async def renew_evidence(run: Run, servers: Sequence[Server]) -> list[Finding]:
    """Examine the servers, and record whatever this run has not yet relied on."""
    findings = await examine([one.plan for one in run.lineage], servers)
    for server, observation, decision in findings:
        denial = " ".join(dict.fromkeys(str(it.decision) for it in findings if it.server is server and not it.decision))
        key = (server.name, observation.observed_at.isoformat())
        if key not in run.state.observed or run.state.denied.get(server.name, "") != denial:
            run.note(EndpointObserved(server.name, observation.to_data(), not denial, denial or str(decision)))
    return findings


async def review_servers(run: Run) -> None:
    """Before a request: withhold the tools of a server that is now denied, and those that have changed."""
    if not run.plan.pool.servers:
        return
    await renew_evidence(run, run.plan.pool.servers)
    # Looking costs a round trip, and a server is most likely to have changed when it has just been called.
    last = run.state.conversation.messages[-1].tool_results if not run.state.retries else []
    just_called = {result.name for result in last if result.outcome in ("ok", "error")}
    remote = [tool for tool in run.offered().values() if tool.source]
    connections = {tool.source.connection: False for tool in remote if tool.source}
    connections |= {tool.source.connection: True for tool in remote if tool.source and tool.name in just_called}
    changes = await together([connection.changed(look=look) for connection, look in connections.items()])
    changed = dict(zip(connections, changes, strict=True))
    for tool in remote:
        if tool.source and tool.source.key in (changed[tool.source.connection] or ()):
            run.note(ToolWithheld(tool.name, _CHANGED))


async def objection_to(run: Run, tool: Tool) -> str | None:
    """Why a call may not go to its server right now, in our own words."""
    if not tool.source:
        return None
    connection = tool.source.connection
    await renew_evidence(run, [connection.server])
    if not run.withheld(tool):
        changed = await connection.changed(look=True, patient=True)
        if changed is None:
            return "Its server could not be asked whether the tool is still the same."
        if tool.source.key in changed and not run.withheld(tool):
            run.note(ToolWithheld(tool.name, _CHANGED))
    return run.withheld(tool)
