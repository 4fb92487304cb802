"""Cutting a card down to one interface, judged by what the SDK then reads from it."""

from copy import deepcopy

import pytest
from a2a.client.card_resolver import parse_agent_card

from checkrein.preflight import CardRefused, narrow_card

HERE, THERE = "https://fraud.example", "https://other.example"


def entry(url, version="1.0", binding="JSONRPC"):
    return {"url": url, "protocolBinding": binding, "protocolVersion": version}


@pytest.mark.parametrize(
    "fields",
    [
        {"supportedInterfaces": [entry(THERE), entry(f"{HERE}/grpc", binding="GRPC"), entry(f"{HERE}/rpc")]},
        {"supportedInterfaces": [entry(f"{HERE}/old", "0.3"), entry(f"{HERE}/rpc")], "url": THERE},
        {"supportedInterfaces": [entry(f"{HERE}/rpc")], "supported_interfaces": [entry(THERE)]},
        {"supportedInterfaces": [entry(f"{HERE}/rpc")], "capabilities": {"extended_agent_card": True}},
        {"supportedInterfaces": [entry(f"{HERE}/rpc")], "capabilities": {"extendedAgentCard": True}},
        {"url": f"{HERE}/rpc", "supportsAuthenticatedExtendedCard": True, "signatures": [{"protected": "a"}]},
        {"url": f"{HERE}/rpc", "additionalInterfaces": [{"url": THERE, "transport": "JSONRPC"}]},
        {
            "url": THERE,
            "preferredTransport": "GRPC",
            "additionalInterfaces": [{"url": f"{HERE}/rpc", "transport": "JSONRPC"}],
        },
    ],
)
def test_a_cut_card_is_a_copy_that_leads_only_to_the_approved_interface(fields):
    card = {"name": "Fraud", "skills": [{"id": "check"}], **fields}
    before = deepcopy(card)
    narrow = narrow_card(card, HERE)
    assert narrow_card(narrow, HERE) == narrow
    read = parse_agent_card(narrow)
    assert [(one.url, one.protocol_binding) for one in read.supported_interfaces] == [(f"{HERE}/rpc", "JSONRPC")]
    assert (read.capabilities.extended_agent_card, list(read.signatures), read.skills[0].id) == (False, [], "check")
    narrow["skills"][0].clear()
    assert card == before


def test_the_interface_at_the_url_itself_comes_before_a_newer_one():
    old = entry("https://FRAUD.example:443/old", "0.3")
    assert narrow_card({"supportedInterfaces": [entry(f"{HERE}/new"), old]}, old["url"])["supportedInterfaces"] == [old]


@pytest.mark.parametrize(
    "interface",
    [
        *map(entry, [THERE, "http://fraud.example", f"{HERE}:8443", f"{HERE}.other.example", "/rpc", None]),
        *map(entry, [f"{HERE}@other.example", "https://me@fraud.example", "https://other.example\\@fraud.example"]),
        entry(HERE, binding="GRPC"),
        entry(HERE, "2.0"),
    ],
    ids=str,
)
def test_a_card_with_no_usable_interface_on_the_origin_is_refused(interface):
    with pytest.raises(CardRefused):
        narrow_card({"supportedInterfaces": [interface], "url": HERE}, HERE)
