"""BeeAI's own handoff to an A2A agent, held to the one endpoint of a card that the caller chose."""

import httpx
from a2a.types import AgentCard
from beeai_framework.adapters.a2a.agents.agent import A2AAgent, A2AAgentParameters
from beeai_framework.memory import UnconstrainedMemory
from beeai_framework.tools.handoff import HandoffTool

from .binding import RemoteToolBinding
from .preflight import Target, narrow_card


class _SteadyA2AAgent(A2AAgent):
    """A handoff clones its agent for each call, and BeeAI's clone forgets the HTTP parameters."""

    async def clone(self) -> A2AAgent:
        cloned = _SteadyA2AAgent(agent_card=self.agent_card, memory=UnconstrainedMemory(), parameters=self._parameters)
        await cloned.memory.add_many(self.memory.messages)
        cloned.emitter = await self.emitter.clone()
        return cloned


def a2a_binding(
    card: AgentCard,
    *,
    name: str,
    description: str | None = None,
    parameters: A2AAgentParameters | None = None,
    allow_loopback_fixture: bool = False,
    allow_private: bool = False,
) -> RemoteToolBinding:
    """Copies the card, and neither fetches nor verifies one. `parameters` replace BeeAI's HTTP defaults."""
    _require_one_endpoint(card)
    narrow = narrow_card(card.model_dump(mode="json", by_alias=True, exclude_none=True), card.url)
    agent = _SteadyA2AAgent(
        agent_card=AgentCard.model_validate(narrow), memory=UnconstrainedMemory(), parameters=parameters
    )
    headers = httpx.Headers(parameters.httpx_async_client.headers if parameters else None)
    return RemoteToolBinding(
        HandoffTool(agent, name=name, description=description),
        Target(card.url, "a2a", card=narrow, headers=headers),
        allow_loopback_fixture=allow_loopback_fixture,
        allow_private=allow_private,
    )


def _require_one_endpoint(card: AgentCard) -> None:
    only = (card.url, "JSONRPC")
    if card.preferred_transport not in (None, "JSONRPC"):
        raise ValueError("The card's preferred_transport must be JSONRPC. Give a card for the agent's JSON-RPC URL.")
    if any((other.url, other.transport) != only for other in card.additional_interfaces or []):
        raise ValueError("The card has alternate interfaces, which no check would cover. Clear additional_interfaces.")
    if card.supports_authenticated_extended_card:
        raise ValueError("An extended card could name another endpoint. Clear supports_authenticated_extended_card.")
