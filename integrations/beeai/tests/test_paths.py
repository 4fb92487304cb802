"""Every way that BeeAI reaches a bound tool, counted at the real server."""

import pytest
from beeai_framework.agents import AgentError
from beeai_framework.agents.requirement import RequirementAgent
from beeai_framework.backend.errors import ChatModelToolCallError
from beeai_framework.errors import FrameworkError
from beeai_framework.tools.handoff import HandoffTool
from pydantic import BaseModel
from scripting import BROKEN, OLDER_BEEAI, Eager, agent_with, answer, bound, call, guard_for

from checkrein_beeai import AgentGuildPreflightRequirement, LocalProber, PreflightPolicy

pytestmark = pytest.mark.parametrize("protocol", ["mcp", "a2a"])


class Report(BaseModel):
    response: str


async def plain(agent):
    return await answer(agent)


async def cloned(agent):
    return await answer(await agent.clone())


async def nested(agent):
    return await answer(RequirementAgent(llm=Eager("inner"), tools=[HandoffTool(agent, name="inner")]))


paths = pytest.mark.parametrize("path", [plain, cloned, nested])


@paths
async def test_an_allowed_endpoint_gets_exactly_one_call(path, protocol, remotes, guild):
    async with bound(remotes, protocol) as (server, binding):
        assert "echo: private words" in await path(agent_with(guard_for([binding], guild)))
    assert server.calls == 1
    assert not any(words in str(guild.requests) for words in ("private", "prompt", "Repeat"))


@paths
async def test_a_denied_tool_is_withheld_and_gets_no_call(path, protocol, remotes, guild):
    guild.set(checks=BROKEN)
    model = Eager()
    async with bound(remotes, protocol) as (server, binding):
        assert await path(agent_with(guard_for([binding], guild), model)) == "withheld"
    assert (server.calls, model.offers) == (0, [False])
    assert ("protocol_handshake failed" in model.read, "PLANTED" in model.read) == (True, False)


@paths
async def test_an_endpoint_denied_after_the_offer_is_stopped_at_tool_start(path, protocol, remotes, guild):
    model = Eager(before_call=lambda: guild.set(checks=BROKEN))
    async with bound(remotes, protocol) as (server, binding):
        assert "The tool was not called" in await path(agent_with(guard_for([binding], guild, ttl_seconds=0), model))
    assert (server.calls, model.offers, "PLANTED" in model.read) == (0, [True, False], False)


drops_rules = pytest.mark.skipif(not OLDER_BEEAI, reason="this BeeAI keeps its rules after an invalid final answer")


@pytest.mark.skipif(OLDER_BEEAI, reason="this BeeAI drops its rules after an invalid final answer")
async def test_a_denied_tool_stays_withheld_after_an_invalid_final_answer(protocol, remotes, guild):
    guild.set(checks=BROKEN)
    model = Eager(stalling=True)
    async with bound(remotes, protocol) as (server, binding):
        with pytest.raises(AgentError):
            await answer(agent_with(guard_for([binding], guild), model), expected_output=Report)
    assert (len(model.offers) > 1, any(model.offers), server.calls) == (True, False, 0)


@drops_rules
@pytest.mark.parametrize("clone", [False, True])
async def test_the_final_answer_fallback_offers_the_tool_again_and_still_no_call_is_made(
    clone, protocol, remotes, guild
):
    guild.set(checks=BROKEN)
    model = Eager(stalling=True)
    async with bound(remotes, protocol) as (server, binding):
        agent = agent_with(guard_for([binding], guild), model)
        text = await answer(await agent.clone() if clone else agent, expected_output=Report)
    assert (model.offers[0], model.offers[-1], server.calls) == (False, True, 0)
    assert "The tool was not called" in text


@drops_rules
async def test_after_the_fallback_the_hook_renews_evidence_itself(protocol, remotes, guild):
    guild.set(checks=[BROKEN, {}])
    async with bound(remotes, protocol) as (server, binding):
        guard = guard_for([binding], guild, ttl_seconds=0)
        await answer(agent_with(guard, Eager(stalling=True)), expected_output=Report)
    assert ([seen.verdict for seen in guard.evidence], server.calls) == (["do_not_delegate", "no_failed_checks"], 1)


async def test_a_model_that_keeps_calling_a_withheld_tool_sends_nothing(protocol, remotes, guild):
    guild.set(checks=BROKEN)
    model = Eager()
    model.reply = lambda input: call("echo", text="hi", task="hi")
    async with bound(remotes, protocol) as (server, binding):
        with pytest.raises(ChatModelToolCallError):
            await answer(agent_with(guard_for([binding], guild), model))
    assert server.calls == 0


async def test_a_client_that_breaks_at_tool_start_stops_the_call(protocol, remotes):
    class Fragile(LocalProber):
        broken = False

        async def observe(self, target):
            if self.broken:
                raise KeyError
            return await super().observe(target)

    client, policy = Fragile(), PreflightPolicy.working_endpoint()
    async with bound(remotes, protocol) as (server, binding):
        guard = AgentGuildPreflightRequirement([binding], policy=policy, client=client, ttl_seconds=0)
        with pytest.raises(FrameworkError):
            await answer(agent_with(guard, Eager(before_call=lambda: setattr(client, "broken", True))))
    assert (client.broken, server.calls) == (True, 0)


async def test_the_local_prober_allows_a_working_server_and_denies_it_once_it_breaks(protocol, remotes):
    async with bound(remotes, protocol) as (server, binding):
        policy = PreflightPolicy.working_endpoint()
        guard = AgentGuildPreflightRequirement([binding], policy=policy, client=LocalProber())
        assert "echo: private words" in await answer(agent_with(guard))
        server.set(replies={name: {"status": 503} for name in ("server/discover", "initialize", "tasks/get")})
        assert await answer(agent_with(guard)) == "withheld"
    assert (server.calls, guard.latest[binding.endpoint].source, "card" in server.seen) == (1, "local", False)
