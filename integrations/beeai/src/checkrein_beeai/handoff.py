"""BeeAI's own handoff to an A2A agent, held to the one endpoint of a card that the caller chose."""

import base64
from typing import Any

import httpx
from a2a.types import AgentCard
from beeai_framework.adapters.a2a.agents.agent import A2AAgent, A2AAgentParameters
from beeai_framework.memory import UnconstrainedMemory
from beeai_framework.tools.handoff import HandoffTool
from google.protobuf import json_format

from .binding import RemoteToolBinding, check_endpoint
from .preflight import Target, narrow_card

# From 0.1.87, BeeAI uses a2a-sdk 1, whose cards are protobuf messages. Before that they are pydantic models.
_CARD_CLASS: Any = AgentCard
_IS_PYDANTIC = hasattr(AgentCard, "model_validate")


class _SteadyA2AAgent(A2AAgent):
    """A handoff clones its agent for each call, and the clone of an older BeeAI forgets the HTTP parameters."""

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
    data = _as_data(card)
    interfaces = _interfaces_of(data)
    url = _only_endpoint(data, interfaces)
    check_endpoint(url, allow_loopback_fixture=allow_loopback_fixture, allow_private=allow_private)
    parameters = parameters or A2AAgentParameters()
    headers = httpx.Headers(parameters.httpx_async_client.headers)
    if (parts := httpx.URL(url)).userinfo:  # A card may hold no credentials, so they go where httpx would put them.
        headers["authorization"] = f"Basic {base64.b64encode(f'{parts.username}:{parts.password}'.encode()).decode()}"
        http = parameters.httpx_async_client.model_copy(update={"headers": dict(headers)})
        parameters = parameters.model_copy(update={"httpx_async_client": http})
        url = str(parts.copy_with(userinfo=b""))
        for interface in interfaces:
            interface["url"] = url
    narrow = narrow_card(data, url)
    agent = _SteadyA2AAgent(agent_card=_as_card(narrow), memory=UnconstrainedMemory(), parameters=parameters)
    return RemoteToolBinding(
        HandoffTool(agent, name=name, description=description),
        Target(url, "a2a", card=narrow, headers=headers),
        allow_loopback_fixture=allow_loopback_fixture,
        allow_private=allow_private,
    )


def _as_data(card: Any) -> dict[str, Any]:
    if _IS_PYDANTIC:
        return dict(card.model_dump(mode="json", by_alias=True, exclude_none=True))
    return json_format.MessageToDict(card)


def _as_card(data: dict[str, Any]) -> Any:
    return _CARD_CLASS.model_validate(data) if _IS_PYDANTIC else json_format.ParseDict(data, _CARD_CLASS())


def _interfaces_of(card: dict[str, Any]) -> list[dict[str, Any]]:
    """Each part of the card that has a `url`. In the older form, the first is the card itself."""
    return [card, *card.get("additionalInterfaces", [])] if _IS_PYDANTIC else card.get("supportedInterfaces", [])


def _only_endpoint(card: dict[str, Any], interfaces: list[dict[str, Any]]) -> str:
    first, others, extended = (
        ("preferred_transport", "additional_interfaces", "supports_authenticated_extended_card")
        if _IS_PYDANTIC
        else ("first protocol_binding", "the other supported_interfaces", "capabilities.extended_agent_card")
    )
    ways = [
        (it.get("url", ""), it.get("protocolBinding") or it.get("transport") or it.get("preferredTransport", "JSONRPC"))
        for it in interfaces
    ]
    if not ways or ways[0][1] != "JSONRPC":
        raise ValueError(f"The card's {first} must be JSONRPC. Give a card for the agent's JSON-RPC URL.")
    if len(set(ways)) > 1:
        raise ValueError(f"The card has alternate interfaces, which no check would cover. Clear {others}.")
    if card.get("supportsAuthenticatedExtendedCard") or card.get("capabilities", {}).get("extendedAgentCard"):
        raise ValueError(f"An extended card could name another endpoint. Clear {extended}.")
    return str(ways[0][0])
