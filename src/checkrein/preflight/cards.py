"""Finding the one interface of an A2A card, in 1.0 or 0.3 form, that may be used."""

import re
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from .urls import has_credentials, origin_of

# Every field that could send a client elsewhere, and the signatures, which a cut card no longer matches.
# The SDKs also read these names in snake case.
_STEERING = re.compile(
    "url|(supported|additional)_?interfaces|preferred_?transport|protocol_?version|signatures"
    "|supports_?authenticated_?extended_?card|extended_?agent_?card",
    re.IGNORECASE,
)


class CardRefused(ValueError):
    """A card has no interface that may be used. The message quotes nothing from the card."""


@dataclass(frozen=True)
class Interface:
    url: str
    version: str
    """The dialect: "1.0" or "0.3"."""
    tenant: str = ""


def interfaces(card: Mapping[str, Any]) -> list[Interface]:
    """The card's well-formed JSON-RPC interfaces, in its own order. If it has both forms, the 1.0 form counts."""
    if "supportedInterfaces" in card:
        listed = _objects(card["supportedInterfaces"])
    else:
        main = {"url": card.get("url"), "transport": card.get("preferredTransport") or "JSONRPC"}
        version = card.get("protocolVersion") or "0.3"
        listed = [
            {"url": entry.get("url"), "protocolBinding": entry.get("transport"), "protocolVersion": version}
            for entry in [main, *_objects(card.get("additionalInterfaces"))]
        ]
    return [interface for entry in listed if (interface := _interface(entry))]


def choose_interface(card: Mapping[str, Any], url: str) -> Interface:
    """The JSON-RPC interface on `url`'s origin. Among several, one at `url` itself comes first, then 1.0 before 0.3."""
    offered = interfaces(card)
    if not offered:
        raise CardRefused("the card names no usable JSON-RPC interface of A2A 1.0 or 0.3")
    near = [interface for interface in offered if origin_of(interface.url) == origin_of(url)]
    if not near:
        raise CardRefused("the card points to another origin; if that is the agent, give its URL instead")
    return min(near, key=lambda interface: (interface.url != url, interface.version != "1.0"))


def narrow_card(card: Mapping[str, Any], url: str) -> dict[str, Any]:
    """A copy of the card, in the same form, that can lead a client only to `choose_interface(card, url)`."""
    chosen = choose_interface(card, url)
    narrow = _without_steering(card)
    if isinstance(narrow.get("capabilities"), dict):
        narrow["capabilities"] = _without_steering(narrow["capabilities"])
    if "supportedInterfaces" not in card:
        return narrow | {"url": chosen.url, "preferredTransport": "JSONRPC", "protocolVersion": f"{chosen.version}.0"}
    entry = {"url": chosen.url, "protocolBinding": "JSONRPC", "protocolVersion": chosen.version}
    return narrow | {"supportedInterfaces": [entry | ({"tenant": chosen.tenant} if chosen.tenant else {})]}


def _interface(entry: Mapping[str, Any]) -> Interface | None:
    url, tenant = entry.get("url"), entry.get("tenant") or ""
    if entry.get("protocolBinding") != "JSONRPC" or not isinstance(url, str) or not isinstance(tenant, str):
        return None
    # Agents of 0.2 use the same JSON-RPC methods as those of 0.3.
    version = re.match(r"(1)(\.|$)|0\.[23](\.|$)", str(entry.get("protocolVersion") or "1.0"))
    if not version or origin_of(url) is None or has_credentials(url):
        return None
    return Interface(url, "1.0" if version[1] else "0.3", tenant)


def _objects(value: Any) -> list[dict[str, Any]]:
    return [entry for entry in value if isinstance(entry, dict)] if isinstance(value, list) else []


def _without_steering(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: deepcopy(value) for name, value in fields.items() if not _STEERING.fullmatch(name)}
