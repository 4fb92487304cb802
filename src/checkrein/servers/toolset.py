"""An agent's MCP servers and A2A agents as one toolset. The gate and the pins are behind it."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import cast
from weakref import WeakKeyDictionary

from .._base.concurrency import gather_or_cancel, in_thread, load_off_loop, setting
from .._base.errors import CallNotSent, DefinitionsChanged, EndpointDenied, ServerError
from .._base.secrets import Secrets
from .._base.text import portable_name
from ..state.recorder import Recorder
from ..state.state import State
from ..tools.base import Tool
from ..tools.context import RunContext, context_key, current_run
from ..tools.toolset import OpenToolset, Toolset
from ..types.events import (
    DEFINITION_CHANGED,
    ApprovalDecided,
    EndpointObserved,
    SecretRedacted,
    ServerLeftOut,
    ToolWithheld,
)
from .chat_sessions import owner_for
from .gate import Finding, Gate, Visit
from .lock import Definitions, Lock
from .mcp.settings import MCPSettings
from .server import Server, ServerConnection, Session
from .sessions import Claim, Owner, Sessions

_owners: WeakKeyDictionary[object, tuple[Owner, Sequence[Server]]] = WeakKeyDictionary()
"""For each run with its sub-agents: who keeps their sessions, and all the servers that they may use."""
_callers: WeakKeyDictionary[object, dict[Server, str]] = WeakKeyDictionary()
"""Whom each server first took a run or chat for, so that a renewed token does not cost it its session."""

_log = logging.getLogger("checkrein")

_Listed = dict[ServerConnection, list[Tool]]


@dataclass
class _Block:
    """The `with agent:` blocks that are open on one event loop."""

    owner: Owner = field(default_factory=lambda: Owner("block"))
    depth: int = 0
    locked: dict[str, Definitions] = field(default_factory=dict)
    """The definitions that last passed the lock, which spare the block's runs from reading the file."""


@dataclass(frozen=True, eq=False)
class ServerToolset(Toolset):
    """The servers are one toolset because they start together, share a lock file and share the open files."""

    servers: Sequence[Server]
    secrets: Secrets
    gates: Sequence[Gate]
    """The agent's own, and then those of the agents that it is a sub-agent of."""
    locks: Sequence[tuple[str, Lock]] = ()
    """Each lock that pins these servers, with the prefix that their names have in it."""
    path: str = ""
    """The names of the sub-agents that lead here from the top, each followed by a slash."""
    below: Sequence[Server] = ()
    """The servers of the agent's sub-agents."""
    _blocks: dict[asyncio.AbstractEventLoop, _Block] = field(default_factory=dict, init=False)

    def under(self, gate: Gate, lock: Lock | None, name: str | None) -> ServerToolset:
        """These servers as those of a sub-agent called `name`, which its parent's gate and lock bind too."""
        path = f"{name}/{self.path}" if name else self.path
        locks = [*self.locks, (path, lock)] if lock else self.locks
        return replace(self, gates=[*self.gates, gate], locks=locks, path=path)

    @asynccontextmanager
    async def open(self, run: RunContext) -> AsyncIterator[OpenToolset]:
        """The sessions that are a run's own close with it, its sub-agents' too."""
        if not (recorder := run.recorder):
            wanted = [server for server in self.servers if _may_be_wanted(server, run)]
            async with self._outside_a_run(wanted, run, _optional(wanted)) as listed:
                tools = (await self._locked_tools(listed))[0]
            yield OpenToolset([replace(tool, when=None) for tool in tools])
            return
        if recorder.shared not in _owners:
            chat, block = recorder.shared.chat(), self._blocks.get(asyncio.get_running_loop())
            lasting = block.owner if block else None
            lasting = owner_for(chat, unless=lasting) if chat else lasting
            if not lasting:
                recorder.shared.at_end.push_async_callback((lasting := Owner("run")).end)
            _owners[recorder.shared] = lasting, [*self.servers, *self.below]
        owner, tree = _owners[recorder.shared]
        claim = Claim(owner, context_key(), recorder.payers, recorder.root.outer is not None, tree)
        wanted = [server for server in self.servers if server.is_wanted_by(run)]
        async with _lease(wanted, claim, recorder.shared.conversation) as live:
            yield await self._start(recorder, live)

    @asynccontextmanager
    async def keep_open(self) -> AsyncIterator[None]:
        """Start the sessions that runs with no context will use, and keep every session until the block ends."""
        servers = [it for it in self.servers if not (it.settings.when or await it.needs_a_run())]
        servers = await self._pass_gate(servers, _optional(servers))
        block = self._blocks.setdefault(loop := asyncio.get_running_loop(), _Block())
        block.depth += 1
        try:
            async with _lease(servers, Claim(block.owner, context_key(), [object()])) as live:
                await self._locked_tools(await _list(live, _optional(servers)))
            yield
        finally:
            block.depth -= 1
            if not block.depth:
                del self._blocks[loop]
                await block.owner.end()

    async def definitions(self, run: RunContext | None = None) -> dict[str, Definitions]:
        """What every server offers now, whatever the lock, `when` and `optional` say."""
        async with self._outside_a_run(self.servers, run or RunContext(), ()) as listed:
            return self._redacted(listed)[1]

    @asynccontextmanager
    async def _outside_a_run(
        self, servers: Sequence[Server], run: RunContext, optional: Collection[Server]
    ) -> AsyncIterator[_Listed]:
        """An agent's own `deps` stand in for a run's, for an `auth` function that takes the run."""
        with nullcontext() if run.deps is None else setting(current_run, run):
            gated = [server for server in servers if not await server.needs_a_run()]
            refused = set(gated) - set(await self._pass_gate(gated, optional))
            owner = Owner("run")
            owner.has_ended = True  # Nothing is kept open beyond the lease.
            async with _lease([it for it in servers if it not in refused], Claim(owner, b"", [object()])) as live:
                yield await _list(live, optional)

    async def _pass_gate(self, servers: Sequence[Server], optional: Collection[Server]) -> list[Server]:
        """Outside a run: the servers that the gate allows. Raises if it denies one that is not optional."""
        visits = [Visit(it, await it.credential(), retries=it not in optional) for it in servers if it.target]
        denied = _leave_out_denied(await _examine(self.gates, visits), optional)
        return [server for server in servers if server not in denied]

    async def _start(self, recorder: Recorder, live: Sequence[ServerConnection]) -> OpenToolset:
        opened, awaited = _OpenServers(recorder, self.gates, live), _awaited_servers(recorder.state)
        optional = _optional([it.server for it in live if it.server.name not in awaited])
        findings = await opened.renew_evidence(live, is_first=True, optional=optional)
        try:
            denied = _leave_out_denied(findings, optional, recorder)
            listed = await _list([it for it in live if it.server not in denied], optional, recorder)
            tools, definitions = await self._locked_tools(listed)
        except ServerError as error:
            is_outage = _is_outage([it for it in findings if it.server not in optional])
            is_transient = is_outage or not isinstance(error, EndpointDenied | DefinitionsChanged)
            states = recorder.state.with_descendants()
            if is_transient and any(it.waiting.is_approved(id) for it in states for id in it.conversation.open_calls):
                raise CallNotSent(f"An approved call is waiting. {error}") from None
            raise
        if not recorder.state.redacted and any(it.offer != definitions[it.server.name] for it in listed):
            recorder.note(SecretRedacted())
        opened.keep_only(listed)
        opened.tools = _named_as_before(tools, recorder.state)
        opened.instructions = {name: it.instructions for name, it in definitions.items() if it.instructions}
        return opened

    async def _locked_tools(self, listed: _Listed) -> tuple[list[Tool], dict[str, Definitions]]:
        tools, definitions = self._redacted(listed)
        block = self._blocks.get(asyncio.get_running_loop()) or _Block()
        if any(offer != block.locked.get(name) for name, offer in definitions.items()):
            for path, lock in self.locks:
                await in_thread(partial(lock.enforce, {path + name: it for name, it in definitions.items()}))
            block.locked |= definitions
        return tools, definitions

    def _redacted(self, listed: _Listed) -> tuple[list[Tool], dict[str, Definitions]]:
        redact, scrub = self.secrets.redact, self.secrets.scrub
        tools = [
            replace(it, description=redact(it.description), schema=scrub(it.schema), when=by.server.settings.when)
            for by, its in listed.items()
            for it in its
        ]
        return tools, {connection.server.name: connection.offer.without(self.secrets) for connection in listed}


def _may_be_wanted(server: Server, run: RunContext) -> bool:
    """Outside a run. A `when` that needs a real run's context does not hide its server."""
    with suppress(LookupError, AttributeError):
        return server.is_wanted_by(run)
    return True


def _optional(servers: Sequence[Server]) -> set[Server]:
    return {server for server in servers if server.settings.optional}


def _awaited_servers(state: State) -> set[str | None]:
    """The servers of the calls that were put to a person or begun. Leaving one out would drop its call."""
    waiting = state.waiting
    denied = {id for id, it in waiting.decisions.items() if isinstance(it, ApprovalDecided) and not it.approved}
    names = {it.name for id, it in state.conversation.open_calls.items() if id in waiting.arguments.keys() - denied}
    return {tool.server for tool in state.prepared.tools if tool.name in names} if state.prepared else set()


def _named_as_before(tools: list[Tool], state: State) -> list[Tool]:
    """In a resumed run, a server that has come or gone must not rename another's tools, or take their calls."""
    if not state.prepared:
        return tools
    shown = {(it.server, it.key): it.name for it in state.prepared.tools}
    taken = set(shown.values())
    return [
        replace(
            it, name=shown.get((it.server, it.key)) or f"{it.server}_" * (portable_name(it.name) in taken) + it.name
        )
        for it in tools
    ]


async def _list(
    live: Sequence[ServerConnection], optional: Collection[Server], recorder: Recorder | None = None
) -> _Listed:
    """Start every server at once. An optional one that does not start is left out."""

    async def tools_of(connection: ServerConnection) -> list[Tool] | None:
        try:
            return await connection.tools()
        except ServerError as error:
            if connection.server not in optional:
                raise
            _leave_out(connection.server, str(error), recorder)
            return None

    each = await gather_or_cancel([tools_of(connection) for connection in live])
    return {connection: tools for connection, tools in zip(live, each, strict=True) if tools is not None}


def _leave_out_denied(
    findings: Sequence[Finding], optional: Collection[Server], recorder: Recorder | None = None
) -> Collection[Server]:
    """The optional servers that were denied. Raises if any other was."""
    refuse_denied([finding for finding in findings if finding.server not in optional])
    denied = {finding.server: finding.decision for finding in findings if not finding.decision}
    for server, decision in denied.items():
        _leave_out(server, f"It was {decision}.", recorder)
    return denied


def _leave_out(server: Server, reason: str, recorder: Recorder | None) -> None:
    _log.warning(
        "The optional server %r is left out: %r", server.name, reason
    )  # Quoted, since it may quote the server.
    if recorder:
        recorder.note(ServerLeftOut(server.name, reason))


class _OpenServers(OpenToolset):
    """The gate and the pins within one run: at each step, and at each call."""

    def __init__(self, recorder: Recorder, gates: Sequence[Gate], live: Sequence[ServerConnection]) -> None:
        super().__init__([])
        self._recorder, self._state, self._gates = recorder, recorder.state, gates
        self._live: dict[str | None, ServerConnection] = {connection.server.name: connection for connection in live}

    def keep_only(self, connections: Collection[ServerConnection]) -> None:
        self._live = {name: connection for name, connection in self._live.items() if connection in connections}

    async def before_request(self, run: RunContext, tools: Sequence[Tool]) -> None:
        """Withhold the tools of a server that is now denied, and those that have changed."""
        await self.renew_evidence([it for it in self._live.values() if it.server.is_wanted_by(run)], insist=False)
        # Listing the tools costs a round trip, and a server is likeliest to have changed just after a call.
        last = self._state.conversation.messages[-1].tool_results if not self._state.retries else []
        just_called = {result.name for result in last if result.outcome in ("ok", "error")}
        tools = [tool for tool in tools if not self._state.why_withheld(tool.name, tool.server)]
        looks = {it.server: False for it in tools} | {it.server: True for it in tools if it.name in just_called}
        changes = await gather_or_cancel([self._live[name].changed(look=look) for name, look in looks.items()])
        changed = dict(zip(looks, changes, strict=True))
        for tool in tools:
            if tool.key in changed[tool.server]:
                self._recorder.note(ToolWithheld(tool.name, DEFINITION_CHANGED))

    async def check(self, run: RunContext, tool: Tool) -> str | None:
        """Why a call may not go to its server, in our own words. Raises `CallNotSent` if the cause may pass."""
        connection, state = self._live[tool.server], self._state
        if _is_outage(await self.renew_evidence([connection])):
            raise CallNotSent(state.why_withheld(tool.name, tool.server) or "")
        if objection := state.why_withheld(tool.name, tool.server):
            return objection
        # From here on, an outage that another call of this turn meets is no reason to refuse this one.
        if tool.key in await connection.verify() and tool.name not in state.withheld:
            self._recorder.note(ToolWithheld(tool.name, DEFINITION_CHANGED))
        return state.withheld.get(tool.name)

    async def renew_evidence(
        self,
        live: Sequence[ServerConnection],
        *,
        is_first: bool = False,
        insist: bool = True,
        optional: Collection[Server] = (),
    ) -> list[Finding]:
        """Examine the servers, and record whatever this run has not yet relied on.

        Unless the caller must `insist`, a server that is already denied gets one try, so that an outage slows no step.
        So does an `optional` one.
        """
        state = self._state
        visits = [
            Visit(
                it.server,
                it.credential,
                is_first,
                retries=it.server not in optional and (insist or not state.denied.get(it.server.name)),
            )
            for it in live
            if it.server.target
        ]
        findings = await _examine(self._gates, visits) if visits else []
        for server, observation, decision in findings:
            denial = " ".join(
                dict.fromkeys(str(it.decision) for it in findings if it.server is server and not it.decision)
            )
            key = (server.name, observation.observed_at.isoformat())
            if key not in state.observed or state.denied.get(server.name, "") != denial:
                self._recorder.note(
                    EndpointObserved(server.name, observation.to_data(), not denial, denial or str(decision))
                )
            if not denial:
                self._live[server.name].trust(observation)
        return findings


async def _examine(gates: Sequence[Gate], visits: Sequence[Visit]) -> list[Finding]:
    """A gate that was set above a sub-agent binds it too, in place of a default."""
    own, above = gates[0], [gate for gate in gates[1:] if not (gate.is_default or gate.is_off)]
    findings = [
        finding
        for gate in (above if own.is_default and above else [own, *above])
        for found in await gather_or_cancel([gate.examine_one(visit) for visit in visits])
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


@asynccontextmanager
async def _lease(
    servers: Sequence[Server], claim: Claim, conversation: object = None
) -> AsyncIterator[list[ServerConnection]]:
    """A connection to each server, once there is room for its session. No server has been contacted yet."""
    if not servers:
        yield []
        return
    for kind in {server.kind for server in servers} - _protocols.keys():
        _protocols[kind] = await load_off_loop(partial(_load_protocol, kind))
    credentials = {server: await server.credential() for server in servers}
    if claim.owner.kind == "block":  # Any other owner has one caller.
        callers = {} if conversation is None else _callers.setdefault(conversation, {})
        for server in credentials.keys() - callers.keys():
            callers.setdefault(server, await server.caller(credentials[server]))
        claim = claim._replace(callers=callers)
    async with Sessions.of_this_loop().lease(servers, claim, lambda it: _protocols[it.kind][0](it)) as sessions:
        yield [
            _protocols[server.kind][1](server, server.settings, session, credentials[server])
            for server, session in zip(servers, sessions, strict=True)
        ]


_Protocol = tuple[Callable[[Server], Session], Callable[..., ServerConnection]]
_protocols: dict[str, _Protocol] = {}


def _load_protocol(kind: str) -> _Protocol:
    """How to make a session and a connection. Each SDK takes a good part of a second to load."""
    if kind == "mcp":
        from .mcp.connection import MCPConnection
        from .mcp.session import MCPSession

        return lambda server: MCPSession(server, cast(MCPSettings, server.settings)), MCPConnection
    from .a2a.connection import A2AConnection, A2ASession

    return A2ASession, A2AConnection
