"""The Requirement: deny-only rules at each step, and a blocking check as a bound tool starts."""

from collections.abc import Iterable
from functools import partial
from typing import Self

from beeai_framework.agents.requirement import RequirementAgentRunState
from beeai_framework.agents.requirement.requirements.requirement import Requirement, Rule, run_with_context
from beeai_framework.context import RunContext, RunContextStartEvent
from beeai_framework.emitter import EmitterOptions, EventMeta
from beeai_framework.emitter.utils import create_internal_event_matcher
from beeai_framework.tools import AnyTool, StringToolOutput

from .binding import RemoteToolBinding
from .preflight import EvidenceCache, Observation, Observer, PreflightClient, PreflightPolicy, Target

# After the other start hooks, since evidence can go stale while one of them waits for a person.
HOOK_PRIORITY = -1000


class AgentGuildPreflightRequirement(Requirement[RequirementAgentRunState]):
    """Keeps each bound tool from running unless a fresh observation of its endpoint satisfies the policy.

    The default client tells Agent Guild each endpoint's URL; `LocalProber()` tells no one.
    """

    name = "agent_guild_preflight"

    def __init__(
        self,
        bindings: Iterable[RemoteToolBinding],
        *,
        policy: PreflightPolicy | None = None,
        client: Observer | None = None,
        ttl_seconds: float = 10,
    ) -> None:
        super().__init__()
        self.bindings = tuple(bindings)
        self.policy = policy or PreflightPolicy()
        self._cache = EvidenceCache(client or PreflightClient(), ttl_seconds)
        self._targets = _targets_by_tool(self.bindings, self._cache.observer)
        self._evidence: list[Observation] = []
        self._latest: dict[str, Observation] = {}

    @property
    def evidence(self) -> tuple[Observation, ...]:
        """Every observation since the last run began, oldest first."""
        return tuple(self._evidence)

    @property
    def latest(self) -> dict[str, Observation]:
        """The newest of those for each endpoint."""
        return dict(self._latest)

    async def init(self, *, tools: list[AnyTool], ctx: RunContext) -> None:
        await super().init(tools=tools, ctx=ctx)
        self._evidence, self._latest = [], {}
        # Rules alone are not enough: after an invalid final answer, BeeAI before 0.1.87 drops them for the run.
        options = EmitterOptions(is_blocking=True, persistent=True, match_nested=True, priority=HOOK_PRIORITY)
        for name, target in self._targets.items():
            # By name, because a cloned agent may hold clones of the bound tools.
            matches = [tool for tool in tools if tool.name == name]
            if len(matches) != 1:
                raise ValueError(f"The agent has {len(matches)} tools named {name!r}. Give it the binding's tool once.")
            starts = create_internal_event_matcher("start", matches[0], parent_run_id=ctx.run_id)
            ctx.emitter.on(starts, partial(self._check_at_start, target), options)

    @run_with_context
    async def run(self, state: RequirementAgentRunState, context: RunContext) -> list[Rule]:
        observations = await self._cache.get_all(self._targets.values(), refresh=True)
        denials = {target: self._judge(target, observation) for target, observation in observations.items()}
        return [
            Rule(target=name, allowed=False, reason=denials[target], forced=False, hidden=False, prevent_stop=False)
            for name, target in self._targets.items()
            if denials[target]
        ]

    async def clone(self) -> Self:
        cloned = type(self)(
            self.bindings, policy=self.policy, client=self._cache.observer, ttl_seconds=self._cache.ttl_seconds
        )
        cloned.name, cloned.priority, cloned.enabled = self.name, self.priority, self.enabled
        cloned.state, cloned.middlewares = self.state.copy(), self.middlewares.copy()
        return cloned

    async def _check_at_start(self, target: Target, start: RunContextStartEvent, _: EventMeta) -> None:
        if self.enabled and (denial := self._judge(target, await self._cache.get(target))):
            start.output = StringToolOutput(f"The tool was not called. {denial}")  # BeeAI then skips the tool's body.

    def _judge(self, target: Target, observation: Observation) -> str | None:
        """Keeps the observation as evidence, and gives the words of its denial, if it is denied."""
        if not any(observation is kept for kept in self._evidence):
            self._evidence.append(observation)
            self._latest[target.url] = observation
        decision = self.policy.decide(observation)
        return None if decision.allowed else f"Its endpoint's preflight check was {decision}."


def _targets_by_tool(bindings: tuple[RemoteToolBinding, ...], client: Observer) -> dict[str, Target]:
    targets = {binding.tool.name: binding.target for binding in bindings}
    if not targets or len(targets) != len(bindings):
        raise ValueError("Give at least one binding, and no two whose tools have the same name.")
    if not isinstance(client, PreflightClient):
        return targets
    # The Guild is told only the URL, so one observation serves every binding to it.
    by_url = {target.url: target for target in targets.values()}
    for url in by_url:
        client.request_url(url)  # Refuses now what it would refuse in the run.
    return {name: by_url[target.url] for name, target in targets.items()}
