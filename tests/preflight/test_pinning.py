"""Calls go to the probed address, over real TLS."""

import ssl

import httpx2
import pytest
import trustme

from checkrein.preflight import LocalProber, PinnedTransport
from tests.preflight.samples import WORKING, probe

CARD = "/.well-known/agent-card.json"
AUTHORITY = trustme.CA()


@pytest.fixture
def tls():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    AUTHORITY.configure_trust(context)
    return context


@pytest.fixture
def certificate(tmp_path):
    def issue(name):
        AUTHORITY.issue_cert(name).private_key_and_cert_chain_pem.write_to_path(path := tmp_path / f"{name}.pem")
        return str(path)

    return issue


def pinned(url, address, tls):
    return PinnedTransport(url, address, transport=httpx2.AsyncHTTPTransport(verify=tls))


async def test_calls_reach_the_pinned_address_under_their_name_and_follow_a_renewal(remotes, certificate, tls):
    options = {"name": "fraud.test", "tls": certificate("fraud.test")}
    first = remotes.a2a(**options)
    second = remotes.a2a(**options, host="127.0.0.2", port=first.port)
    transport = pinned(first.url, "127.0.0.1", tls)
    async with httpx2.AsyncClient(transport=transport) as client:
        response = await client.get(first.url + CARD)
        transport.address = "127.0.0.2"
        await client.post(first.url + "/rpc", json={"method": "GetTask"})
    assert (response.json()["name"], response.url) == ("Echo", first.url + CARD)
    assert (first.seen, second.seen) == (["card"], ["GetTask"])
    assert {request["headers"]["host"] for request in first.requests + second.requests} == {f"fraud.test:{first.port}"}


@pytest.mark.parametrize("issued_to", ["other.test", "127.0.0.1"])
async def test_a_certificate_for_another_name_or_for_the_address_is_refused(issued_to, remotes, certificate, tls):
    agent = remotes.a2a(name="fraud.test", tls=certificate(issued_to))
    async with httpx2.AsyncClient(transport=pinned(agent.url, "127.0.0.1", tls)) as client:
        with pytest.raises(httpx2.ConnectError, match="mismatch"):
            await client.get(agent.url + CARD)
    assert agent.requests == []


async def test_another_host_is_not_sent_to_the_pinned_address(remotes):
    other = remotes.a2a()
    async with httpx2.AsyncClient(transport=PinnedTransport("http://fraud.test", "127.0.0.2")) as client:
        assert (await client.get(other.url + CARD)).is_success


async def test_a_probe_over_tls_records_the_address_and_needs_a_trusted_certificate(remotes, certificate, tls):
    agent = remotes.a2a(name="localhost", tls=certificate("localhost"))
    assert "TLS certificate is not trusted" in str(WORKING.decide(await probe(agent.url, "a2a")))
    assert agent.requests == []
    observation = await probe(agent.url, "a2a", prober=LocalProber(tls=tls))
    assert (WORKING.decide(observation).allowed, observation.address) == (True, "127.0.0.1")
