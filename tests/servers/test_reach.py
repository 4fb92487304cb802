"""Where a server may send the OAuth client. No name here is looked up, and only loopback is connected to."""

import httpx2
import pytest

from checkrein.preflight.http import Refused
from checkrein.servers.mcp import egress as reach

PUBLIC = "1.2.3.4"


@pytest.fixture
def dns(monkeypatch):
    names = {}

    async def resolve(host):
        return list(names[host])

    monkeypatch.setattr(reach, "resolve", resolve)
    return names


@pytest.mark.parametrize(
    ("server", "chosen", "refusal"),
    [
        ([PUBLIC], [PUBLIC], None),
        ([PUBLIC], ["127.0.0.1"], "loopback"),
        ([PUBLIC], ["0.0.0.0"], "loopback"),
        ([PUBLIC], [PUBLIC, "10.0.0.1"], "private"),
        ([PUBLIC], ["::ffff:10.0.0.1"], "private"),
        ([PUBLIC], ["64:ff9b::10.0.0.1"], "private"),
        ([PUBLIC, "10.0.0.1"], ["10.0.0.2"], "private"),
        (["10.0.0.1"], ["192.168.0.1", PUBLIC], None),
        (["10.0.0.1"], ["fe80::1"], "link-local"),
        (["127.0.0.1"], ["::1"], None),
    ],
)
async def test_a_server_can_name_only_public_hosts_and_those_on_its_own_kind_of_network(server, chosen, refusal, dns):
    dns |= {"shop.example": server, "auth.example": chosen}
    vetting = reach.EgressPolicy(["https://shop.example/mcp"]).addresses("auth.example")
    if refusal:
        with pytest.raises(Refused, match=f"a {refusal} address"):
            await vetting
    else:
        assert await vetting == chosen


async def test_a_server_that_was_public_stays_so_when_its_name_moves(dns):
    dns["shop.example"] = [PUBLIC]
    await (vetted := reach.EgressPolicy(["https://shop.example/mcp"])).addresses("shop.example")
    dns |= {"shop.example": ["10.0.0.1"], "auth.example": ["10.0.0.2"]}
    with pytest.raises(Refused):
        await vetted.addresses("auth.example")


async def test_a_private_issuer_is_reached_at_its_vetted_address_only_if_the_user_named_it(dns, remotes):
    remote = remotes.a2a(name="auth.example")
    dns |= {"shop.example": [PUBLIC], "auth.example": ["127.0.0.2", "127.0.0.1"]}
    async with httpx2.AsyncClient(transport=reach.EgressPolicy(["https://shop.example"]).transport()) as client:
        with pytest.raises(Refused, match="set `issuer`"):
            await client.get(remote.url)
    async with httpx2.AsyncClient(
        transport=reach.EgressPolicy(["https://shop.example", remote.url]).transport()
    ) as client:
        await client.get(remote.url)
    assert [request["headers"]["host"] for request in remote.requests] == [f"auth.example:{remote.port}"]
