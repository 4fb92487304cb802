"""The Guild client, against a loopback stand-in. The real service is never contacted."""

import dataclasses
import hashlib
import json
from datetime import UTC, datetime
from urllib.parse import parse_qs

import httpx2
import pytest

from checkrein.preflight import CHECK_NAMES, EndpointRefused, Observation, PreflightClient, PreflightPolicy, Target
from tests.servers.hosted.guild_app import report

URL = "https://shop.example/a%20b/mcp"
GOOD = report(URL, {}, "oct")
TEXT = json.dumps(GOOD)
LOOSEST = PreflightPolicy(required_proven=[], tolerated_unknowns=CHECK_NAMES, allow_caution=True)


async def ask(guild, target=URL, **settings):
    return await PreflightClient(fixture_origin=guild.url, **{"timeout_seconds": 30, **settings}).observe(target)


@pytest.mark.parametrize("revision", ["aug", "mid", "oct"])
@pytest.mark.parametrize(
    ("checks", "verdict"),
    [
        ({}, "no_failed_checks"),
        ({"protocol_handshake": "unknown"}, "no_failed_checks"),
        ({"agent_card_signed": "failed", "independent_evidence": "unknown"}, "delegate_with_caution"),
        ({"endpoint_reachable": "failed", "agent_card_resolves": "failed"}, "do_not_delegate"),
    ],
)
async def test_each_revision_is_read_and_only_preflight_is_called(revision, checks, verdict, remotes):
    guild = remotes.guild(revision=revision, checks=checks)
    observation = await ask(guild)
    assert (observation.status, observation.verdict) == ("observed", verdict)
    assert dict.fromkeys(observation.failed, "failed") | dict.fromkeys(observation.unknowns, "unknown") == checks
    assert [(request["verb"], request["path"]) for request in guild.requests] == [("GET", "/preflight")]
    assert "PLANTED" not in str(PreflightPolicy().decide(observation))


async def test_only_the_url_is_disclosed_whatever_the_target_and_the_environment_hold(remotes, monkeypatch, tmp_path):
    proxy = remotes.guild()
    guild = remotes.guild(replies={"GET": {"json": GOOD, "headers": {"set-cookie": "seen=secret"}}})
    (tmp_path / "netrc").write_text("default login me password secret")
    for name, value in {"HTTP_PROXY": proxy.url, "ALL_PROXY": proxy.url, "NETRC": str(tmp_path / "netrc")}.items():
        monkeypatch.setenv(name, value)
    target = Target(
        URL, "a2a", headers={"x-key": "secret"}, auth=httpx2.BasicAuth("me", "secret"), card={"a": "secret"}
    )
    client = PreflightClient(fixture_origin=guild.url)
    await client.observe(target)
    await client.observe(target)
    _, request = guild.requests
    assert (parse_qs(request["query"]), request["body"], proxy.requests) == ({"url": [URL]}, "", [])
    assert set(request["headers"]) == {"host", "accept", "accept-encoding", "connection", "user-agent"}


async def test_an_observation_keeps_its_source_times_and_whole_body(remotes):
    guild = remotes.guild(replies={"GET": {"body": TEXT}})
    before = datetime.now(UTC)
    observation = await ask(guild)
    assert (observation.source, observation.source_origin, observation.synthetic) == ("guild", guild.url, True)
    assert before <= observation.observed_at < observation.retrieved_at <= datetime.now(UTC)
    assert (observation.raw_body, observation.sha256) == (TEXT.encode(), hashlib.sha256(TEXT.encode()).hexdigest())
    observation.document["checks"].clear()
    assert observation.document == GOOD
    with pytest.raises(dataclasses.FrozenInstanceError):
        observation.status = "invalid"


@pytest.mark.parametrize("body", [TEXT, "\xff\xfe"])
async def test_an_observation_is_rebuilt_from_its_json(body, remotes):
    observation = await ask(remotes.guild(replies={"GET": {"body": body}}))
    data = json.loads(json.dumps(observation.to_data()))
    assert (data, Observation.from_data(data)) == (observation.to_data(), observation)
    assert not any("verified" in name for name in [*data, *dir(observation)])
    with pytest.raises(ValueError, match="does not match its sha256"):
        Observation.from_data(data | {"raw_body": "{}"})


def changed(**fields):
    return {"json": GOOD | fields}


INVALID = {
    "not JSON": {"body": "<html>"},
    "not an object": {"json": [GOOD]},
    "not UTF-8": {"body": TEXT.replace("Prose", "Pr\xf6se")},
    "UTF-16": {"body": TEXT.encode("utf-16").decode("latin-1")},
    "nested without end": {"body": "[" * 60_000},
    "NaN": {"body": TEXT.replace("12.5", "NaN")},
    "a repeated key": {"body": '{"verdict": "do_not_delegate", ' + TEXT[1:]},
    "a repeated inner key": {"body": TEXT.replace('"status":', '"status": "failed", "status":', 1)},
    "another media type": {"json": GOOD, "headers": {"content-type": "text/html"}},
    "another target": changed(target=URL + "/"),
    "no checks": changed(checks=None),
    "a missing check": changed(checks=GOOD["checks"][1:]),
    "a repeated check": changed(checks=[*GOOD["checks"], GOOD["checks"][0]]),
    "a check that is text": changed(checks=[*GOOD["checks"], "PLANTED"]),
    "a new status": {"json": report(URL, {"agent_card_signed": "PLANTED"}, "oct")},
    "a failure that no check shows": changed(failed=["agent_card_signed"]),
    "a malformed list": changed(unknowns=[{}]),
    "a hidden unknown": {"json": report(URL, {"agent_card_signed": "unknown"}, "oct") | {"unknowns": []}},
    "a repeated failure": {"json": report(URL, {"x": "failed"}, "oct") | {"failed": ["x", "x"]}},
    "a verdict that does not follow": changed(verdict="delegate_with_caution"),
}
UNAVAILABLE = {
    "an error": {"status": 500, "json": GOOD},
    "a rate limit": {"status": 429, "json": {"detail": {"error": "rate_limited", "retry_after_seconds": 0}}},
    "a redirect": {"status": 307, "headers": {"location": "/preflight?url=PLANTED"}},
    "a cut reply": {"body": TEXT, "then": "cut"},
    "broken compression": {"body": TEXT, "headers": {"content-encoding": "gzip"}},
}


@pytest.mark.parametrize("case", [*INVALID, *UNAVAILABLE])
async def test_a_bad_reply_blocks_under_any_policy_and_is_not_retried_or_followed(case, remotes):
    guild = remotes.guild(replies={"GET": (INVALID | UNAVAILABLE)[case]})
    observation = await ask(guild)
    decision = LOOSEST.decide(observation)
    assert (observation.status, observation.verdict) == ("invalid" if case in INVALID else "unavailable", None)
    assert (decision.allowed, "PLANTED" in str(decision), guild.seen) == (False, False, ["GET"])


async def test_a_crash_in_the_guilds_probe_is_no_observation_even_if_caution_is_allowed(remotes):
    observation = await ask(remotes.guild(crash=True))
    assert (observation.status, LOOSEST.decide(observation).allowed) == ("unavailable", False)


async def test_a_guild_that_is_down_is_unavailable(remotes):
    (guild := remotes.guild()).stop()
    assert (await ask(guild)).problem == "asking the Guild failed: no connection could be made"


@pytest.mark.parametrize("gzip", [False, True])
async def test_65536_bytes_are_kept_whole_and_one_more_leaves_only_a_prefix(gzip, remotes):
    bodies = [TEXT.ljust(size) for size in (65_536, 65_537)]
    guild = remotes.guild(replies={"GET": [{"body": body, "gzip": gzip} for body in bodies]})
    fits, too_large = await ask(guild), await ask(guild)
    assert (fits.status, too_large.status, too_large.document) == ("observed", "unavailable", None)
    assert fits.raw_body == too_large.raw_body == bodies[0].encode()


async def test_the_size_limit_can_be_set(remotes):
    observation = await ask(remotes.guild(), max_bytes=100)
    assert (len(observation.raw_body), "larger than max_bytes" in observation.problem) == (100, True)


@pytest.mark.parametrize("reply", [{"hang": True}, {"body": TEXT, "then": "stall"}, {"body": TEXT, "then": "drip"}])
async def test_one_deadline_covers_the_request_and_the_whole_body(reply, remotes):
    observation = await ask(remotes.guild(replies={"GET": reply}), timeout_seconds=0.15)
    assert (observation.status, "within timeout_seconds" in observation.problem) == ("unavailable", True)


@pytest.mark.parametrize(("status", "setting"), [("unknown", "tolerated_unknowns"), ("failed", "allow_caution")])
async def test_a_check_added_by_the_guild_goes_through_the_policy_without_its_name(status, setting, remotes):
    observation = await ask(remotes.guild(checks={"PLANTED": status}))
    advice = str(PreflightPolicy.working_endpoint().decide(observation))
    assert (setting in advice, "PLANTED" in advice) == (True, False)
    assert PreflightPolicy(tolerated_unknowns=["unrecognised_checks"], allow_caution=True).decide(observation)


def test_the_defaults_are_the_fixed_origin_five_seconds_and_65536_bytes():
    client = PreflightClient()
    assert (client.timeout_seconds, client.max_bytes) == (5, 65_536)
    assert client.request_url("https://shop.example/mcp") == (
        "https://agent-guild-5d5r.onrender.com/preflight?url=https%3A%2F%2Fshop.example%2Fmcp"
    )


@pytest.mark.parametrize(
    "settings",
    [
        *({"timeout_seconds": value} for value in (0, 30.1, float("nan"), True, "5")),
        {"max_bytes": 0},
        *(
            {"fixture_origin": origin}
            for origin in [
                "https://127.0.0.1",
                "http://localhost:1",
                "http://10.0.0.1",
                "http://guild.example",
                "http://127.0.0.1/x",
                "http://me@127.0.0.1",
                "http://127.0.0.1?x",
                "127.0.0.1",
            ]
        ),
    ],
    ids=str,
)
def test_a_setting_out_of_range_is_refused_by_name(settings):
    with pytest.raises(ValueError, match=f"{next(iter(settings))} must be"):
        PreflightClient(**settings)


UNFIT = """
    https://me:secret@shop.example https://@shop.example https://shop.example/?secret https://shop.example/?
    https://shop.example/#secret ftp://shop.example shop.example https:// https://shop.example:0 https://shop.example:x
    http://10.0.0.1 http://192.168.1.1 http://172.16.0.1 http://169.254.0.1 http://100.64.0.1 http://0.0.0.0
    http://224.0.0.1 http://[fd00::1] http://[fe80::1] http://[::ffff:10.0.0.1] http://[64:ff9b::a00:1]
    http://[2002:a00:1::] http://[::1 http://127.1 http://2130706433 http://0x7f.0x1 http://0177.0.0.1
    http://localhost http://LOCALHOST. http://a.localhost http://intranet http://nas.local. http://db.internal
    http://a.test http://a.invalid http://a.onion http://a.home http://a.lan http://a.home.arpa http://a.loc%61l
    http://shop.example\\@a.local http://ｌocalhost.example
"""


@pytest.mark.parametrize(
    "url", [*UNFIT.split(), "https://shop.exa\nmple", "https://shop.example/" + "a" * 480], ids=ascii
)
def test_an_unfit_url_is_refused_without_being_repeated(url):
    for client in (PreflightClient(), PreflightClient(fixture_origin="http://127.0.0.1:1")):
        with pytest.raises(EndpointRefused) as raised:
            client.request_url(url)
        assert "secret" not in str(raised.value)


async def test_screening_comes_before_any_request(remotes):
    guild = remotes.guild()
    with pytest.raises(EndpointRefused, match="a query"):
        await ask(guild, "https://shop.example/mcp?key=secret")
    assert guild.requests == []


@pytest.mark.parametrize("url", ["https://Shop.Example:8443/mcp", "http://shop.example./", "https://11.22.33.44/mcp"])
def test_a_public_url_is_sent_as_it_was_written(url):
    assert httpx2.URL(PreflightClient().request_url(url)).params["url"] == url


@pytest.mark.parametrize("url", ["http://127.0.0.1:8000/mcp", "http://[::1]/mcp"])
def test_only_a_fixture_takes_a_loopback_target(url):
    assert PreflightClient(fixture_origin="http://[::1]:1/").request_url(url).startswith("http://[::1]:1/preflight?")
    with pytest.raises(EndpointRefused, match="loopback"):
        PreflightClient().request_url(url)
