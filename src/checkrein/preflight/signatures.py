"""Checking an A2A card's JWS signatures against keys that the caller trusts."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import product
from typing import Any

import jwt
import rfc8785
from jwt.utils import base64url_encode

MOST_SIGNATURES = 8  # Each costs CPU time, which no deadline interrupts.


def _fields(names: str, **nested: Any) -> dict[str, Any]:
    return dict.fromkeys(names.split()) | nested


# a2a-sdk signs a card's 1.0 fields, then serves it with 0.3 fields mixed in. "*" stands for any name.
_CARD_1_0 = _fields(
    "name description supportedInterfaces provider version documentationUrl iconUrl securityRequirements"
    " defaultInputModes defaultOutputModes",
    capabilities=_fields(
        "streaming pushNotifications extendedAgentCard", extensions=_fields("uri description required params")
    ),
    skills=_fields("id name description tags examples inputModes outputModes securityRequirements"),
    securitySchemes={
        "*": _fields(
            "apiKeySecurityScheme httpAuthSecurityScheme oauth2SecurityScheme openIdConnectSecurityScheme"
            " mtlsSecurityScheme"
        )
    },
)


def load_keys(keys: Sequence[Mapping[str, Any]]) -> list[jwt.PyJWK]:
    try:
        if not any("d" in key or key.get("alg") == "none" for key in keys):
            return [jwt.PyJWK(dict(key)) for key in keys]
    except (jwt.PyJWTError, AttributeError, KeyError, TypeError, ValueError):
        pass  # The library's message would print the key.
    raise ValueError(
        'trusted_keys must be a list of public JWKs, such as {"kty": "EC", "crv": ..., "x": ..., "y": ...}.'
    )


def signed_part(card: Mapping[str, Any], keys: Sequence[Mapping[str, Any]]) -> dict[str, Any] | None:
    """The fields that a trusted key signed, or None. The key fixes the algorithm; a card's own keys never count."""
    signatures = card.get("signatures")
    if not isinstance(signatures, list):
        return None
    attempts = list(product(signatures[:MOST_SIGNATURES], load_keys(keys)))
    for fields, encode in _what_may_be_signed(card):
        with suppress(ValueError):  # Some values, such as huge integers, have no canonical form.
            payload = base64url_encode(encode(fields)).decode()
            if any(_holds(signature, payload, key) for signature, key in attempts):
                return fields
    return None


def _what_may_be_signed(card: Mapping[str, Any]) -> Iterator[tuple[dict[str, Any], Callable[[Any], bytes]]]:
    """Signers differ in what they leave out and how they encode it. In order: a2a-sdk 1.x, two plainer ways, 0.3."""
    whole = {name: value for name, value in card.items() if name != "signatures"}
    yield _without_empties(_known(whole, _CARD_1_0)), rfc8785.dumps
    yield _without_empties(whole), rfc8785.dumps
    yield whole, rfc8785.dumps
    yield _without_empties(_without_0_3_defaults(whole)), _escaped_json


def _escaped_json(fields: Any) -> bytes:
    return json.dumps(fields, separators=(",", ":"), sort_keys=True).encode()


def _without_0_3_defaults(card: dict[str, Any]) -> dict[str, Any]:
    defaults = [("protocolVersion", "0.3.0"), ("preferredTransport", "JSONRPC")]
    kept = {name: value for name, value in card.items() if (name, value) not in defaults}
    with suppress(KeyError, AttributeError):  # No schemes, or malformed ones.
        kept["securitySchemes"] = {
            name: {field: value for field, value in scheme.items() if field != "type"}
            for name, scheme in card["securitySchemes"].items()
        }
    return kept


def _holds(signature: Any, payload: str, key: jwt.PyJWK) -> bool:
    try:
        jwt.PyJWS().decode(f"{signature['protected']}.{payload}.{signature['signature']}", key, [key.algorithm_name])
    except (jwt.PyJWTError, KeyError, TypeError, ValueError):
        return False
    return True


def _known(value: Any, shape: dict[str, Any] | None) -> Any:
    if isinstance(value, list):
        return [_known(item, shape) for item in value]
    if shape is None or not isinstance(value, dict):
        return value
    return {
        name: _known(item, shape.get(name, shape.get("*")))
        for name, item in value.items()
        # Protobuf leaves out an extension's `required: false`; the 0.3 fields put it back.
        if (name in shape or "*" in shape) and not (name == "required" and item is False)
    }


def _without_empties(value: Any) -> Any:
    empty: tuple[Any, ...] = (None, "", [], {})
    if isinstance(value, dict):
        return {name: kept for name, item in value.items() if (kept := _without_empties(item)) not in empty}
    if isinstance(value, list):
        return [kept for item in value if (kept := _without_empties(item)) not in empty]
    return value
