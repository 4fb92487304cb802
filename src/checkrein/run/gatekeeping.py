"""The gate and the pins within a run: before first contact, at each step, and at each call."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from weakref import WeakKeyDictionary

from ..errors import CallNotSent, DefinitionsChanged, EndpointDenied, ServerError
from ..events import EndpointObserved, ToolWithheld
from ..remote.chats import owner_for
from ..remote.connection import ServerConnection
from ..remote.definitions import canonical_schema
from ..remote.gate import Finding, Visit
from ..remote.lock import Offer
from ..remote.server import Server
from ..remote.sessions import Claim, Owner
from ..tasks import together
from ..threads import in_thread
from ..tools.base import Tool
from .context import Family, Run
from .for_whom import context_key
from .plan import Plan
from .pool import Connections

_CHANGED = "Its definition has changed since the server was first listed."

_owners: WeakKeyDictionary[Family, tuple[Owner, list[Server]]] = WeakKeyDictionary()
"""Who keeps each family's sessions, and all the servers that the family may use."""


async def examine(plans: Sequence[Plan], servers: Sequence[Server]) -> list[Finding]:
    """What the gates make of the servers, outside a run. One whose credentials only a run has is left to the runs."""
    remote = [server for server in servers if server.target and not await server.needs_a_run()]
    return await _examine(plans, [Visit(server, await server.credential()) for server in remote])


async def _examine(plans: Sequence[Plan], visits: Sequence[Visit]) -> list[Finding]:
    """A gate that was set above a sub-agent binds it too, in place of a default."""
    own, above = plans[0].gate, [plan.gate for plan in plans[1:] if not (plan.gate.is_default or plan.gate.is_off)]
    findings = [
        finding
        for gate in dict.fromkeys(above if own.is_default and above else [own, *above])
        for found in await together([gate.examine_one(visit) for visit in visits])
        for finding in found
    ]
    denied = {finding.server for finding in findings if not finding.decision}
    for finding in findings:
        if finding.server not in denied:
            finding.server.trust(finding.observation)
    return findings


def refuse_denied(findings: Sequence[Finding]) -> None:
    if denied := [finding for finding in findings if not finding.decision]:
        first = " ".join(
            f"The server {it.server.name!r} ({it.observation.endpoint}) was {it.decision}." for it in denied
        )
        # A model is shown only the first line, and so never an address that the server chose.
        moved = [f"{it.server.name!r} redirects to {to}" for it in denied if (to := it.observation.redirect)]
        raise EndpointDenied("\n".join([first, *moved]))


def _is_outage(findings: Sequence[Finding]) -> bool:
    """Whether there is a denial, and only for causes that may pass."""
    return {finding.observation.conclusive for finding in findings if not finding.decision} == {False}


async def renew_evidence(
    run: Run, live: Sequence[ServerConnection], *, is_first: bool = False, insist: bool = True
) -> list[Finding]:
    """Examine the servers, and record whatever this run has not yet relied on.

    Unless the caller must `insist`, a server that is already denied gets one try, so that an outage slows no step.
    """
    remote = {connection.server: connection for connection in live if connection.server.target}
    visits = [
        Visit(server, connection.credential, is_first, retries=insist or not run.state.denied.get(server.name))
        for server, connection in remote.items()
    ]
    findings = await _examine([one.plan for one in run.lineage], visits) if visits else []
    for server, observation, decision in findings:
        denial = " ".join(dict.fromkeys(str(it.decision) for it in findings if it.server is server and not it.decision))
        key = (server.name, observation.observed_at.isoformat())
        if key not in run.state.observed or run.state.denied.get(server.name, "") != denial:
            run.note(EndpointObserved(server.name, observation.to_data(), not denial, denial or str(decision)))
        if not denial:
            remote[server].trust(observation)
    return findings


@asynccontextmanager
async def connect(run: Run) -> AsyncIterator[Connections]:
    """Open a run's connections. The sessions that are its own close with it, its sub-agents' too."""
    own, pool = None, run.plan.pool
    if run.family not in _owners:
        tree = [server for _, plan in run.plan.with_sub_agents() for server in plan.pool.servers]
        _owners[run.family] = (tree and _lasting_owner(run)) or (own := Owner("run")), tree
    owner, tree = _owners[run.family]
    try:
        async with pool.model() as model:
            if not pool.servers:
                yield Connections(model, pool.local_tools())
                return
            is_nested = run.lineage[-1].outer is not None
            async with pool.lease(pool.servers, Claim(owner, context_key(), run.payers, is_nested, tree)) as live:
                tools, offers = await _start(run, live)
                await enforce_locks_above(run, offers)
                withhold_changed_since_saved(run, tools)
                yield Connections(model, tools, live, _instructions(run, offers))
    finally:
        if own:
            await own.end()


def _lasting_owner(run: Run) -> Owner | None:
    """The chat or the `with agent:` block that keeps this run's sessions after it ends."""
    block = None if any(one.family.private_sessions for one in run.payers) else run.plan.pool.block
    if run.family.chat is None:
        return block
    return owner_for(run.family.chat, unless=block)


async def _start(run: Run, live: Sequence[ServerConnection]) -> tuple[dict[str, Tool], dict[str, Offer]]:
    """The servers' tools, once they have passed the gate."""
    findings = await renew_evidence(run, live, is_first=True)
    try:
        refuse_denied(findings)
        return await run.plan.pool.tools_of(live)
    except ServerError as error:
        may_pass = _is_outage(findings) or not isinstance(error, EndpointDenied | DefinitionsChanged)
        states = run.state.with_descendants()
        if may_pass and any(it.waiting.is_approved(call) for it in states for call in it.conversation.open_calls):
            raise CallNotSent(f"An approved call is waiting. {error}") from None
        raise


async def enforce_locks_above(run: Run, offers: dict[str, Offer]) -> None:
    """A lock also pins the servers of the agent's sub-agents."""
    for above in run.lineage[1:]:
        for path, plan in above.plan.with_sub_agents():
            if path and plan.pool is run.plan.pool and (lock := above.plan.pool.lock):
                await in_thread(partial(lock.enforce, {path + name: offer for name, offer in offers.items()}))


def withhold_changed_since_saved(run: Run, tools: dict[str, Tool]) -> None:
    """A resumed run lists its servers anew, but stays pinned to the definitions that the model was shown."""
    for shown in run.state.prepared.tools if run.state.prepared else ():
        tool = tools.get(shown.name)
        if not (tool and tool.source) or tool.name in run.state.withheld:
            continue
        description, schema = run.plan.secrets.scrub([tool.description, tool.schema])
        if description != shown.description or canonical_schema(schema) != canonical_schema(shown.schema):
            run.note(ToolWithheld(tool.name, _CHANGED))


def _instructions(run: Run, offers: dict[str, Offer]) -> dict[str, str]:
    """The servers' instructions. A resumed run keeps those that it was shown."""
    if prepared := run.state.prepared:
        return prepared.instructions
    return {name: offer.instructions for name, offer in offers.items() if offer.instructions}


async def review_servers(run: Run) -> None:
    """Before a request: withhold the tools of a server that is now denied, and those that have changed."""
    if not run.connections.servers:
        return
    await renew_evidence(run, run.connections.servers, insist=False)
    # Looking costs a round trip, and a server is most likely to have changed when it has just been called.
    last = run.state.conversation.messages[-1].tool_results if not run.state.retries else []
    just_called = {result.name for result in last if result.outcome in ("ok", "error")}
    remote = [tool for tool in run.offered().values() if tool.source]
    connections = {tool.source.connection: False for tool in remote if tool.source}
    connections |= {tool.source.connection: True for tool in remote if tool.source and tool.name in just_called}
    changes = await together([connection.changed(look=look) for connection, look in connections.items()])
    changed = dict(zip(connections, changes, strict=True))
    for tool in remote:
        if tool.source and tool.source.key in changed[tool.source.connection]:
            run.note(ToolWithheld(tool.name, _CHANGED))


async def objection_to(run: Run, tool: Tool) -> str | None:
    """Why a call may not go to its server, in our own words. Raises `CallNotSent` if the cause may pass."""
    if not tool.source:
        return None
    connection = tool.source.connection
    if _is_outage(await renew_evidence(run, [connection])):
        raise CallNotSent(run.withheld(tool) or "")
    if objection := run.withheld(tool):
        return objection
    # From here on, an outage that another call of this turn meets is no reason to refuse this one.
    if tool.source.key in await connection.verify() and tool.name not in run.state.withheld:
        run.note(ToolWithheld(tool.name, _CHANGED))
    return run.state.withheld.get(tool.name)
