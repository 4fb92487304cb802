"""The local prober against A2A agents, and the signatures on their cards."""

import json

import httpx2
import jwt
import pytest
import rfc8785
from a2a.client import ClientConfig, create_client
from a2a.client.card_resolver import parse_agent_card
from a2a.helpers import new_text_message
from a2a.types import Role, SendMessageRequest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from checkrein.preflight import Observation, Target
from tests.preflight.samples import PLANTED, WORKING, probe, statuses

ALL_PROVEN = ["proven"] * 4
FULL_CARD = {
    "description": "Prüft € und 𝄞.",
    "provider": {"organization": "Shop", "url": "https://shop.example"},
    "documentationUrl": "https://shop.example/docs",
    "iconUrl": "",
    "capabilities": {
        "streaming": False,
        "extendedAgentCard": True,
        "extensions": [
            {"uri": "urn:a", "params": {"n": 1, "big": 1e21, "small": 1e-7, "required": False, "no": None, "e": []}},
            {"uri": "urn:b", "required": True},
        ],
    },
    "securitySchemes": {
        "bearer": {"httpAuthSecurityScheme": {"scheme": "bearer"}},
        "key": {"apiKeySecurityScheme": {"location": "header", "name": "x-key"}},
        "oauth": {"oauth2SecurityScheme": {"flows": {"clientCredentials": {"tokenUrl": "https://shop.example/t"}}}},
    },
    "securityRequirements": [{"schemes": {"bearer": {}, "oauth": {"list": ["read"]}}}],
    "skills": [
        {"id": "a", "name": "A", "description": "B", "tags": ["c"], "securityRequirements": [{"schemes": {"key": {}}}]}
    ],
}


def signed_by_hand(card, payload, **header):
    """The card with a signature over `payload`, and the key's public JWK."""
    key = Ed25519PrivateKey.generate()
    public = jwt.get_algorithm_by_name("EdDSA").to_jwk(key.public_key(), as_dict=True)
    protected, _, signature = (
        jwt.PyJWS()
        .encode(rfc8785.dumps(payload), jwt.Key.load(key, "EdDSA"), "EdDSA", {"jwk": public, **header})
        .split(".")
    )
    return card | {"signatures": [{"protected": protected, "signature": signature}]}, public


@pytest.mark.parametrize(
    ("versions", "look_up"), [(["1.0"], "GetTask"), (["0.3"], "tasks/get"), (["0.3", "1.0"], "GetTask")]
)
async def test_an_unsigned_agent_is_proven_without_work_and_the_probed_card_is_enough_to_call_it(
    versions, look_up, remotes
):
    agent = remotes.a2a(versions=versions)
    observation = await probe(agent.url, "a2a")
    assert (statuses(observation), agent.seen) == (["proven", "proven", "proven", "unknown"], ["card", look_up])
    assert (WORKING.decide(observation).allowed, observation.interface_url) == (True, agent.origin + "/rpc")
    rebuilt = Observation.from_data(json.loads(json.dumps(observation.to_data())))
    async with httpx2.AsyncClient() as http:
        client = await create_client(parse_agent_card(rebuilt.card), ClientConfig(httpx_client=http))
        request = SendMessageRequest(message=new_text_message("hi", role=Role.ROLE_USER))
        assert [event.message.parts[0].text async for event in client.send_message(request)] == ["echo: hi"]
    assert (rebuilt.card, agent.calls, agent.discoveries) == (observation.card, 1, 1)


@pytest.mark.parametrize(
    ("options", "path"),
    [({"base": "/team/fraud"}, "/team/fraud/"), ({}, "/rpc"), ({}, "/.well-known/agent-card.json")],
)
async def test_the_url_may_be_a_base_the_interface_or_the_card(options, path, remotes):
    agent = remotes.a2a(**options)
    observation = await probe(agent.origin + path, "a2a")
    assert (WORKING.decide(observation).allowed, observation.interface_url) == (True, agent.origin + "/rpc")


async def test_the_origins_card_does_not_stand_for_an_agent_at_another_path(remotes):
    agent = remotes.a2a()
    observation = await probe(agent.origin + "/rp", "a2a")
    assert (observation.failed, observation.card, set(agent.seen)) == (("protocol_handshake",), None, {"card"})


async def test_a_card_that_points_to_another_origin_fails_and_nothing_is_sent_there(remotes):
    other = remotes.a2a()
    observation = await probe(remotes.a2a(interface=other.origin + "/PLANTED").url, "a2a")
    assert (observation.failed, other.requests) == (("protocol_handshake",), [])
    assert "another origin" in str(WORKING.decide(observation))
    assert "PLANTED" not in str(observation.to_data())


async def test_a_supplied_card_is_used_as_it_was_given_and_none_is_fetched(remotes):
    agent = remotes.a2a(signed="ES256")
    observation = await probe(agent.url, "a2a", card=agent.card, trusted_keys=[agent.key])
    assert (statuses(observation), agent.seen) == (["proven", "proven", "unknown", "proven"], ["GetTask"])


async def test_the_tenant_of_the_interface_is_named_in_the_look_up(remotes):
    agent = remotes.a2a()
    agent.card["supportedInterfaces"][0]["tenant"] = "acme"
    assert WORKING.decide(await probe(agent.url, "a2a", card=agent.card))
    assert json.loads(agent.requests[0]["body"])["params"]["tenant"] == "acme"


@pytest.mark.parametrize("open_card", [False, True])
async def test_an_agent_behind_a_token_is_unknown_without_it_and_proven_with_it(open_card, remotes):
    agent = remotes.a2a(token="secret", open_card=open_card)
    without = await probe(agent.url, "a2a")
    assert (without.failed, "protocol_handshake" in without.unknowns) == ((), True)
    assert WORKING.decide(await probe(agent.url, "a2a", headers={"authorization": "Bearer secret"}))


@pytest.mark.parametrize(
    ("replies", "expected"),
    [
        ({"card": {"status": 404}}, ["proven", "failed", "failed"]),
        ({"card": {"json": {}}}, ["proven", "failed", "failed"]),
        ({"card": {"json": [PLANTED]}}, ["proven", "failed", "failed"]),
        ({"card": {"body": '{"name": "a", "name": "PLANTED"}'}}, ["proven", "failed", "failed"]),
        ({"card": {"json": {"name": PLANTED, "supportedInterfaces": 1}}}, ["proven", "failed", "proven"]),
        ({"card": {"json": {"name": PLANTED * 10_000}, "gzip": True}}, ["proven", "unknown", "unknown"]),
        ({"card": {"status": 302, "headers": {"location": "/PLANTED"}}}, ["failed", "unknown", "unknown"]),
        ({"GetTask": {"status": 405}}, ["proven", "failed", "proven"]),
        ({"GetTask": {"status": 502}}, ["failed", "unknown", "proven"]),
        ({"GetTask": {"error": {"code": -32601, "message": PLANTED}}}, ["proven", "failed", "proven"]),
    ],
)
async def test_a_broken_agent_is_denied_in_our_own_words(replies, expected, remotes):
    observation = await probe(remotes.a2a(replies=replies).url, "a2a")
    decision = WORKING.decide(observation)
    assert (statuses(observation)[:3], decision.allowed, "PLANTED" in str(decision)) == (expected, False, False)


@pytest.mark.parametrize("versions", [["1.0"], ["1.0", "0.3"]])
@pytest.mark.parametrize("algorithm", ["ES256", "RS256", "EdDSA"])
async def test_a_card_signed_by_the_sdk_is_proven_by_a_trusted_key(algorithm, versions, remotes):
    agent = remotes.a2a(signed=algorithm, versions=versions, card=FULL_CARD)
    _, unrelated = signed_by_hand({}, {})
    assert statuses(await probe(agent.url, "a2a", trusted_keys=[unrelated, agent.key])) == ALL_PROVEN


async def test_a_card_signed_whole_in_the_older_form_is_proven(remotes):
    agent = remotes.a2a(versions=["0.3"])
    whole = agent.card | {"description": ""}
    card, key = signed_by_hand(whole, whole)
    agent.set(tamper=card)
    assert statuses(await probe(agent.url, "a2a", trusted_keys=[key])) == ALL_PROVEN


async def test_fields_added_after_signing_are_left_out_of_the_card(remotes):
    agent = remotes.a2a(signed="ES256")
    skills = [agent.card["skills"][0] | {"note": PLANTED}]
    agent.set(tamper={"url": agent.origin + "/PLANTED", "note": PLANTED, "skills": skills})
    observation = await probe(agent.url, "a2a", trusted_keys=[agent.key])
    assert (statuses(observation), "PLANTED" in str(observation.to_data())) == (ALL_PROVEN, False)


@pytest.mark.parametrize(
    "tamper",
    [
        {"description": PLANTED},
        {"version": 10**30},
        {"signatures": "junk"},
        {"signatures": [1, {}, {"protected": "é", "signature": None}]},
        {"signatures": [{"protected": "eyJhbGciOiJub25lIn0", "signature": ""}]},  # {"alg":"none"}
    ],
)
async def test_an_edited_card_or_a_junk_signature_fails(tamper, remotes):
    agent = remotes.a2a(signed="ES256", tamper=tamper)
    observation = await probe(agent.url, "a2a", trusted_keys=[agent.key])
    assert (observation.failed, WORKING.decide(observation).allowed) == (("agent_card_signed",), False)


async def test_a_key_that_the_card_supplies_proves_nothing_and_is_not_fetched(remotes):
    agent = remotes.a2a()
    card, _ = signed_by_hand(agent.card, agent.card, jku=agent.origin + "/jwks.json")
    _, trusted = signed_by_hand({}, {})
    agent.set(tamper=card)
    assert statuses(await probe(agent.url, "a2a"))[3] == "unknown"
    assert statuses(await probe(agent.url, "a2a", trusted_keys=[trusted]))[3] == "failed"
    assert set(agent.seen) == {"card", "GetTask"}


def test_a_private_key_is_refused_without_being_shown():
    private = jwt.get_algorithm_by_name("EdDSA").to_jwk(Ed25519PrivateKey.generate(), as_dict=True)
    with pytest.raises(ValueError, match="public JWKs") as raised:
        Target("https://fraud.example", "a2a", trusted_keys=[private])
    assert private["d"] not in str(raised.value)
