"""The A2A handshake: the card, its signature and interface, then a look-up of a task that does not exist."""

import uuid
from collections.abc import Mapping
from typing import Any

import httpx2

from .cards import CardRefused, Interface, choose_interface, narrow_card
from .probe import Answer, Probe

CARD_PATH = "/.well-known/agent-card.json"
# Task not found; and operation not supported, from an agent that keeps no tasks. Both codes are A2A's own.
_A2A_REFUSALS = (-32001, -32004)


async def probe_a2a(probe: Probe) -> None:
    if interface := await read_card(probe):
        await _look_up_missing_task(probe, interface)


async def read_card(probe: Probe) -> Interface | None:
    """Note the card, and give the interface that may be used."""
    target = probe.target
    card, scope = target.card, ""
    if card is None:
        card, scope = await _fetch_card(probe)
    else:
        probe.note("agent_card_resolves", "unknown", "the caller supplied the card, so none was fetched")
    if card is None:
        return None
    card = _trusted_part(probe, card)
    try:
        interface = choose_interface(card, target.url)
        if not f"{httpx2.URL(interface.url).path}/".startswith(f"{scope}/"):
            raise CardRefused("the only card is the origin's, and it describes an agent at another path")
    except CardRefused as refusal:
        probe.note("protocol_handshake", "failed", str(refusal))
        return None
    probe.card, probe.interface_url = narrow_card(card, target.url), interface.url
    return interface


async def _fetch_card(probe: Probe) -> tuple[Mapping[str, Any] | None, str]:
    """The card, and the path that its interface must lie under."""
    url = httpx2.URL(probe.target.url)
    base, scope = url.path.rstrip("/"), ""
    if base.endswith(".json"):
        answer = await probe.get(url)
    else:
        written = url.raw_path.partition(b"?")[0].decode().rstrip("/")
        answer = await probe.get(url.copy_with(path=written + CARD_PATH))
        if base and not _is_card(answer):
            # The URL may be the interface itself. But on a shared host, the origin's card can be another agent's.
            answer, scope = await probe.get(url.copy_with(path=CARD_PATH)), base
    if _is_card(answer):
        probe.note("agent_card_resolves", "proven", "it served an agent card")
        return answer.message, scope
    probe.note_miss("agent_card_resolves", answer, f"no agent card came from {CARD_PATH} (HTTP {answer.status})")
    probe.note_miss("protocol_handshake", answer, "without a card there is no interface to try")
    return None, scope


def _is_card(answer: Answer) -> bool:
    return isinstance(answer.message.get("name"), str)


def _trusted_part(probe: Probe, card: Mapping[str, Any]) -> Mapping[str, Any]:
    """If a signature holds, only the fields that it covers: anyone could have added the others."""
    if not card.get("signatures"):
        probe.note("agent_card_signed", "unknown", "the card is not signed")
    elif not probe.target.trusted_keys:
        probe.note("agent_card_signed", "unknown", "the card has a signature, but no trusted_keys were given")
    else:
        from .signatures import signed_part

        if (signed := signed_part(card, probe.target.trusted_keys)) is not None:
            probe.note("agent_card_signed", "proven", "a trusted key signed the card")
            return signed
        probe.note("agent_card_signed", "failed", "no signature on the card matches a trusted key")
    return card


async def _look_up_missing_task(probe: Probe, interface: Interface) -> None:
    params = {"id": str(uuid.uuid4())}
    if interface.version == "1.0":
        params |= {"tenant": interface.tenant} if interface.tenant else {}
        answer = await probe.call(interface.url, "GetTask", params, {"a2a-version": "1.0"})
    else:
        answer = await probe.call(interface.url, "tasks/get", params, {})
    if answer.part("error").get("code") in _A2A_REFUSALS:
        probe.note("protocol_handshake", "proven", f"its interface answered a task look-up in A2A {interface.version}")
    else:
        detail = f"its interface did not answer a task look-up in A2A {interface.version} (HTTP {answer.status})"
        probe.note_miss("protocol_handshake", answer, detail)
