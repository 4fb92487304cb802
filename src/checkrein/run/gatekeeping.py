"""The gate and the pins within a run: before first contact, at each step, and at each call."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial

from ..errors import EndpointDenied
from ..events import EndpointObserved, ToolWithheld
from ..remote.gate import Finding
from ..remote.server import Server
from ..tasks import together
from ..threads import in_thread
from ..tools.base import Tool
from .context import Run
from .plan import Plan
from .pool import Connections

_CHANGED = "Its definition has changed since the server was first listed."


async def examine(plans: Sequence[Plan], servers: Sequence[Server]) -> list[Finding]:
    """What the gates make of the servers. A gate that was set above a sub-agent binds it too, in place of a default."""
    own, above = plans[0].gate, [plan.gate for plan in plans[1:] if not (plan.gate.is_default or plan.gate.is_off)]
    gates = dict.fromkeys(above if own.is_default and above else [own, *above])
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


@asynccontextmanager
async def connect(run: Run) -> AsyncIterator[Connections]:
    """Open a run's connections, once its servers have passed the gate."""
    if servers := run.plan.pool.servers:
        refuse_denied(await renew_evidence(run, servers))
    async with run.plan.pool.hold() as connections:
        await enforce_locks_above(run, connections)
        withhold_changed_since_saved(run, connections)
        yield connections


async def enforce_locks_above(run: Run, connections: Connections) -> None:
    """A lock also pins the servers of the agent's sub-agents."""
    for above in run.lineage[1:] if connections.offers else ():
        for path, plan in above.plan.with_sub_agents():
            if path and plan.pool is run.plan.pool and (lock := above.plan.pool.lock):
                offers = {path + name: offer for name, offer in connections.offers.items()}
                await in_thread(partial(lock.enforce, offers))


def withhold_changed_since_saved(run: Run, connections: Connections) -> None:
    """A resumed run lists its servers anew, but stays pinned to the definitions that the model was shown."""
    for shown in run.state.prepared.tools if run.state.prepared else ():
        tool = connections.tools.get(shown.name)
        if not (tool and tool.source) or tool.name in run.state.withheld:
            continue
        if run.plan.secrets.scrub([tool.description, tool.schema]) != [shown.description, shown.schema]:
            run.note(ToolWithheld(tool.name, _CHANGED))


async def review_servers(run: Run) -> None:
    """Before a request: withhold the tools of a server that is now denied, and those that have changed."""
    if not run.connections.servers:
        return
    await renew_evidence(run, run.connections.servers)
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
            return connection.server.refusal or "Its server could not be asked whether the tool is still the same."
        if tool.source.key in changed and not run.withheld(tool):
            run.note(ToolWithheld(tool.name, _CHANGED))
    return run.withheld(tool)
