"""The Requirement's policy, evidence and place among other requirements."""

import asyncio
from datetime import timedelta
from urllib.parse import unquote

import pytest
from beeai_framework.agents.requirement import RequirementAgent
from beeai_framework.agents.requirement.requirements.ask_permission import AskPermissionRequirement
from beeai_framework.agents.requirement.requirements.requirement import Rule, requirement
from beeai_framework.errors import FrameworkError
from beeai_framework.tools.think import ThinkTool
from scripting import BROKEN, Eager, agent_with, answer, bound, guard_for

from checkrein_beeai import (
    AgentGuildPreflightRequirement,
    EndpointRefused,
    PreflightPolicy,
    RemoteToolBinding,
    mcp_bindings,
)

NO_HISTORY = {"independent_evidence": "unknown"}
UNSIGNED = {"agent_card_signed": "failed"}
NO_LOGIN = dict.fromkeys(["protocol_handshake", "independent_evidence", "payment_claim_holds"], "unknown")
CAUTIOUS = PreflightPolicy(required_proven=set(), allow_caution=True)


@pytest.fixture
async def pair(remotes):
    async with bound(remotes, "a2a") as pair:
        yield pair


@pytest.mark.parametrize(
    ("options", "policy", "calls"),
    [
        ({"checks": NO_HISTORY}, None, 0),
        ({"checks": UNSIGNED}, None, 0),
        ({"checks": NO_HISTORY}, PreflightPolicy(tolerated_unknowns={"independent_evidence"}), 1),
        ({"checks": NO_LOGIN}, PreflightPolicy(tolerated_unknowns=set(NO_LOGIN)), 0),
        (
            {"checks": NO_LOGIN},
            PreflightPolicy(required_proven={"endpoint_reachable"}, tolerated_unknowns=NO_LOGIN.keys()),
            1,
        ),
        ({"checks": UNSIGNED}, CAUTIOUS, 1),
        ({"checks": BROKEN}, CAUTIOUS, 0),
        ({"crash": True}, CAUTIOUS, 0),
        ({"override": {"target": "https://other.example"}}, CAUTIOUS, 0),
        ({"replies": {"*": {"status": 503}}}, CAUTIOUS, 0),
    ],
)
async def test_the_callers_policy_decides_and_the_default_is_strict(options, policy, calls, pair, guild):
    server, binding = pair
    guild.set(**options)
    await answer(agent_with(guard_for([binding], guild, policy=policy)))
    assert server.calls == calls


async def test_each_step_observes_each_distinct_endpoint_once_and_a_denial_touches_only_its_own(remotes, guild):
    shop, other = remotes.mcp(), remotes.a2a()
    guild.set(by_target={other.url: BROKEN})
    async with mcp_bindings(shop.url, include={"echo", "erase"}, allow_loopback_fixture=True) as bindings:
        guard = guard_for([*bindings, RemoteToolBinding(ThinkTool(), other.url, allow_loopback_fixture=True)], guild)
        await answer(agent_with(guard, model := Eager()))
        assert [(rule.target, rule.allowed, rule.forced) for rule in await guard.run({})] == [("think", False, False)]
    asked = sorted(unquote(request["query"]).removeprefix("url=") for request in guild.requests)
    assert (len(model.offers), shop.calls, asked) == (2, 1, sorted([shop.url, other.url] * 3))
    assert guard.latest == {seen.endpoint: seen for seen in guard.evidence[-2:]}


@pytest.mark.parametrize(("ttl", "observations"), [(60, 2), (0, 3)])
async def test_tool_start_reuses_fresh_evidence_unless_the_ttl_is_zero(ttl, observations, pair, guild):
    server, binding = pair
    guard = guard_for([binding], guild, ttl_seconds=ttl)
    await answer(agent_with(guard))
    assert (len(guild.requests), len(guard.evidence), server.calls) == (observations, observations, 1)


@pytest.mark.parametrize("guard_first", [True, False])
async def test_evidence_that_goes_stale_while_a_person_decides_is_renewed(guard_first, pair, guild):
    async def approve_slowly(tool, arguments):
        guild.set(checks=BROKEN)
        await asyncio.sleep(0.06)
        return True

    server, binding = pair
    both = [guard_for([binding], guild, ttl_seconds=0.05), AskPermissionRequirement("echo", handler=approve_slowly)]
    agent = RequirementAgent(llm=Eager(), tools=[binding.tool], requirements=both if guard_first else both[::-1])
    assert ("The tool was not called" in await answer(agent), server.calls) == (True, 0)


async def test_evidence_lasts_ten_seconds_by_default_and_starts_anew_with_each_run(pair, guild):
    _, binding = pair
    agent = agent_with(guard := guard_for([binding], guild))
    await answer(agent)
    first = guard.evidence
    assert [(seen.synthetic, seen.cache_valid_until - seen.retrieved_at) for seen in first] == [
        (True, timedelta(seconds=10))
    ] * 2
    guild.set(checks=BROKEN)
    await answer(agent)
    assert ([seen.verdict for seen in guard.evidence], len(first)) == (["do_not_delegate"], 2)


@pytest.mark.parametrize(("checks", "others_rule"), [({}, {"allowed": False}), (BROKEN, {"forced": True})])
async def test_a_denial_wins_whether_it_is_ours_or_another_requirements(checks, others_rule, pair, guild):
    server, binding = pair
    guild.set(checks=checks)
    other = requirement(name="other")(lambda state, context: [Rule(target="echo", **others_rule)])
    other.priority = 1 if checks == {} else 100
    assert (await answer(agent_with(guard_for([binding], guild), Eager(), other)), server.calls) == ("withheld", 0)


async def test_a_good_observation_does_not_undo_a_persons_refusal(pair, guild):
    server, binding = pair
    refusing = AskPermissionRequirement("echo", handler=lambda tool, arguments: False)
    assert "not allowed" in await answer(agent_with(guard_for([binding], guild), Eager(), refusing))
    assert server.calls == 0


async def test_a_cloned_requirement_keeps_its_settings_and_has_its_own_evidence(pair, guild):
    server, binding = pair
    guild.set(checks=[UNSIGNED, BROKEN])
    original = guard_for([binding], guild, policy=CAUTIOUS, ttl_seconds=0)
    original.priority = 3
    clone = await original.clone()
    assert "The tool was not called" in await answer(agent_with(clone))
    assert (server.calls, clone.priority, len(clone.evidence), original.evidence) == (0, 3, 3, ())


async def test_a_disabled_requirement_neither_discloses_nor_denies(pair, guild):
    server, binding = pair
    guild.set(checks=BROKEN)
    (guard := guard_for([binding], guild)).enabled = False
    await answer(agent_with(guard))
    assert (server.calls, guild.requests) == (1, [])


async def test_an_unbound_tool_and_a_call_outside_the_agent_are_not_covered(remotes, guild):
    server = remotes.mcp()
    guild.set(checks=BROKEN)
    async with mcp_bindings(server.url, include={"echo", "erase"}, allow_loopback_fixture=True) as (echo, erase):
        guard = guard_for([erase], guild)
        await answer(RequirementAgent(llm=Eager(), tools=[echo.tool, erase.tool], requirements=[guard]))
        await erase.tool.run({})
    assert server.calls == 2


@pytest.mark.parametrize("copies", [0, 2])
async def test_a_bound_tool_that_is_missing_or_ambiguous_stops_the_run_before_the_model(copies, pair, guild):
    _, binding = pair
    model, tools = Eager(), [await binding.tool.clone() for _ in range(copies)]
    with pytest.raises(FrameworkError) as raised:
        await answer(RequirementAgent(llm=model, tools=tools, requirements=[guard_for([binding], guild)]))
    assert (f"{copies} tools named 'echo'" in raised.value.explain(), model.offers) == (True, [])


@pytest.mark.parametrize(("copies", "ttl"), [(0, 10), (2, 10), (1, -1), (1, 61)])
async def test_wrong_settings_are_refused_at_once(copies, ttl, pair, guild):
    with pytest.raises(ValueError, match="at least one binding|ttl_seconds"):
        guard_for([pair[1]] * copies, guild, ttl_seconds=ttl)


@pytest.mark.parametrize("url", ["http://127.0.0.1:8000/mcp", "http://shop.internal/mcp"])
def test_the_default_client_refuses_a_loopback_or_private_binding_when_it_is_given(url):
    binding = RemoteToolBinding(ThinkTool(), url, allow_loopback_fixture=True, allow_private=True)
    with pytest.raises(EndpointRefused):
        AgentGuildPreflightRequirement([binding], client=None)
