import asyncio

import pytest

from checkrein import Agent, FailedOver, Judge, Media, Mock, ProviderError, SetupError, TextDelta, WebSearch, tool
from checkrein.models import health
from tests.support.server import ModelServer, failure
from tests.support.wire import agent_on, results_in, says

PAY = [("c1", "pay", {"amount": 5})]
DOWN = failure(503, retry_after=0)


@pytest.fixture
def spare():
    yield (server := ModelServer())
    server.stop()


def on(spare, **settings):
    return {"model": "anthropic/claude-sonnet-5", "base_url": spare.url, "api_key": "spare-key-123456", **settings}


def paying(paid):
    def pay(amount: int) -> str:
        paid.append(amount)
        return "Paid."

    return pay


def moves(result):
    return [event.model for event in result.events if isinstance(event, FailedOver)]


async def test_a_fallback_takes_over_in_mid_run_with_no_call_repeated_and_at_its_own_price(server, spare):
    server.play(says("ollama", calls=PAY, usage=(1000, 0)), DOWN)
    spare.play(says("anthropic", "Done.", usage=(1000, 0)))
    paid, fallback = [], on(spare, price={"input": 10, "output": 10})
    agent = agent_on(server, tools=[paying(paid)], fallbacks=[fallback], price={"input": 1, "output": 1})
    events = [event async for event in agent.stream("Pay.")]
    result = events[-1].result
    assert (result.output, paid, moves(result)) == ("Done.", [5], ["anthropic/claude-sonnet-5"])
    assert result.cost_usd == pytest.approx(0.011)
    assert (len(server.received), results_in(spare.bodies[0])[0][1]) == (3, "Paid.")
    assert "".join(event.text for event in events if isinstance(event, TextDelta)) == "Done."


async def test_the_agents_key_and_address_do_not_reach_a_fallback_elsewhere(server, spare):
    server.play(DOWN)
    spare.play(says("ollama", "Hi."))
    fallback = {"model": "openai-compatible/other", "base_url": spare.url}
    result = await agent_on(server, api_key="first-key-123456", fallbacks=[fallback]).run("Hi.")
    assert (result.ok, "first-key" in str(spare.received[0].headers)) == (True, False)


async def test_a_fallback_on_the_same_provider_uses_the_same_endpoint(server):
    server.play(lambda body: says("ollama", "Hi.") if body["model"] == "small" else failure(404))
    assert (await agent_on(server, fallbacks=["openai-compatible/small"]).run("Hi.")).output == "Hi."


async def test_a_model_that_is_down_rests_and_is_then_tried_by_one_run(server, spare, monkeypatch):
    server.play(DOWN)
    spare.play(says("anthropic", "Spare."))
    agent = agent_on(server, fallbacks=[on(spare)])
    await agent.run("Hi.")
    await asyncio.gather(*(agent.replace(system="Be brief.").run("Hi.") for _ in range(10)))
    assert (len(server.received), len(spare.received)) == (2, 11)
    now = health.time.monotonic()
    monkeypatch.setattr(health, "time", type("later", (), {"monotonic": lambda: now + health.REST_SECONDS + 1}))
    server.play(says("ollama", "Own."))
    answers = [result.output for result in await asyncio.gather(*(agent.run("Hi.") for _ in range(5)))]
    assert (answers.count("Own."), (await agent.run("Hi.")).output) == (1, "Own.")


@pytest.mark.parametrize("status", [400, 403])
async def test_one_runs_bad_request_does_not_take_a_model_from_the_others(status, server, spare):
    server.play(failure(status), says("ollama", "Own."))
    spare.play(says("anthropic", "Spare."))
    agent = agent_on(server, fallbacks=[on(spare)])
    assert [(await agent.run("Hi.")).output for _ in range(2)] == ["Spare.", "Own."]


async def test_when_all_fail_the_error_names_each_and_a_resting_model_is_still_tried(server, spare):
    server.play(DOWN)
    spare.play(failure(401, "no such key"))
    agent = agent_on(server, fallbacks=[on(spare)])
    with pytest.raises(ProviderError, match="(?s)no such key.*openai-compatible/m.*it broke"):
        await agent.run("Hi.")
    server.play(says("ollama", "Back."))
    assert (await agent.run("Hi.")).output == "Back."


async def test_the_ceiling_is_kept_at_the_fallbacks_price(server, spare):
    server.play(DOWN)
    settings = {"price": {"input": 0.01, "output": 0.01}, "limits": {"max_cost_usd": 0.01}}
    result = await agent_on(server, fallbacks=[on(spare, price={"input": 100, "output": 100})], **settings).run("Hi.")
    assert (result.status, spare.received) == ("cost_limit_reached", [])
    with pytest.raises(SetupError, match="no known price"):
        agent_on(server, fallbacks=[{"model": "openai-compatible/x", "base_url": spare.url}], **settings)


async def test_a_fallback_that_could_never_answer_is_refused_before_anything_is_spent(server):
    with pytest.raises(SetupError, match="ANTHROPIC_API_KEY"):
        await agent_on(server, fallbacks=["anthropic/claude-sonnet-5"]).run("Hi.")
    with pytest.raises(SetupError, match="fallbacks.*stop_sequences"):
        agent_on(server, stop_sequences=["END"], fallbacks=["openai/gpt-5"])
    assert server.received == []


async def test_a_fallback_that_cannot_read_the_prompt_is_passed_over(server, spare):
    server.play(failure(401))
    with pytest.raises(ProviderError, match="it broke"):
        await agent_on(server, "gemini", fallbacks=[on(spare)]).run(["Listen.", Media(b"RIFF", "audio/wav")])
    assert spare.received == []


async def test_a_judge_on_the_agents_model_falls_back_with_it(server, spare):
    server.play(DOWN)
    spare.play(says("anthropic", "Hi."), says("anthropic", "PASS"))
    result = await agent_on(server, fallbacks=[on(spare)], guardrails=[Judge("It is polite.")]).run("Hi.")
    assert (result.ok, len(server.received)) == (True, 2)


async def test_a_run_that_failed_over_pauses_resumes_and_replays(server, spare, journal, tmp_path):
    server.play(DOWN)
    spare.play(says("anthropic", calls=PAY))
    paid = []

    def deployed():
        return agent_on(server, tools=[tool(paying(paid), ask=True)], fallbacks=[on(spare)], journal=journal)

    assert (await deployed().run("Pay.", run_id="r")).status == "paused"
    server.play(says("ollama", "Done."))
    await deployed().approve("r")
    assert ((await deployed().resume("r")).output, paid) == ("Done.", [5])
    await deployed().journal.export("r", tmp_path / "run.json")
    assert (moves(await deployed().replay(tmp_path / "run.json"))[0], paid) == ("anthropic/claude-sonnet-5", [5])


async def test_an_agent_file_has_fallbacks(server, spare, tmp_path, monkeypatch):
    server.play(DOWN)
    spare.play(says("ollama", "Spare."))
    monkeypatch.setenv("SPARE", spare.url)
    (file := tmp_path / "agent.yaml").write_text(
        f"model: openai-compatible/m\nbase_url: {server.url}\n"
        "fallbacks:\n  - {model: openai-compatible/n, base_url: '${SPARE}', temperature: 0}\n"
    )
    assert ((await Agent.from_file(file).run("Hi.")).output, spare.bodies[0]["temperature"]) == ("Spare.", 0)


async def test_mocks_can_script_a_failover():
    first, second = Mock([Mock.call("pay", amount=5), Mock.error(401)]), Mock(["Done."])
    assert (await Agent(first, fallbacks=[second], tools=[paying([])]).run("Pay.")).output == "Done."


async def test_a_fallback_that_cannot_search_goes_without_and_gets_none_of_the_first_ones_extras(server, spare):
    server.play(DOWN)
    spare.play(says("ollama", "Spare."))
    extras = {"extra_body": {"metadata": {"user_id": "u"}}, "extra_headers": {"X-Team": "blue"}}
    fallback = {"model": "openai-compatible/qwen3", "base_url": spare.url}
    agent = agent_on(server, "anthropic", tools=[WebSearch(max_uses=1)], fallbacks=[fallback], **extras)
    assert (await agent.run("Hi.")).output == "Spare."
    assert (spare.bodies[0].keys() & {"tools", "metadata"}, "blue" in str(spare.received[0].headers)) == (set(), False)


async def test_a_run_on_a_fallback_that_a_deploy_has_removed_goes_on(journal):
    def deployed(*fallbacks):
        return Agent(first, fallbacks=fallbacks, tools=[tool(paying([]), ask=True)], journal=journal)

    first = Mock([Mock.error(400)])
    await (agent := deployed(Mock([Mock.error(400)]), Mock([Mock.call("pay", amount=5)]))).run("Pay.", run_id="r")
    await agent.approve("r")
    assert (await deployed(Mock(["Done."])).resume("r")).output == "Done."


async def test_no_retry_takes_the_rest_of_the_ceiling_from_the_fallback(server, spare):
    server.play(failure(500, retry_after=0))
    spare.play(says("anthropic", "Spare."))
    settings = {"price": {"input": 2, "output": 10}, "limits": {"max_cost_usd": 0.1}}
    result = await agent_on(server, fallbacks=[on(spare, price={"input": 1, "output": 1})], **settings).run("Hi.")
    assert (result.output, len(server.received)) == ("Spare.", 1)
