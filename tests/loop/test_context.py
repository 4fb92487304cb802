"""Whom a run is for."""

import asyncio

import pydantic
import pytest

from checkrein import MCP, Agent, Mock, RunConflict, RunStarted, SetupError, run_context, tool

REPEAT = [Mock.call("whose"), lambda request: request.messages[-1].text]


def whose() -> str:
    run_context()["customer"] = "changed"
    return run_context()["customer"]


async def test_concurrent_runs_their_sub_agents_and_their_guardrails_each_see_their_own():
    child = Agent(mock := Mock(REPEAT), tools=[whose])
    script = Mock([Mock.call("agent", prompt="Go."), REPEAT[1]])
    agent = Agent(script, tools=[child], guardrails=[lambda text: run_context()["customer"] in text])
    names = [f"customer-{number}." for number in range(20)]
    results = await asyncio.gather(*(agent.run("Go.", context={"customer": name}) for name in names))
    assert [name in result.output for name, result in zip(names, results, strict=True)] == [True] * 20
    assert not any("customer" in repr(request.messages) for request in mock.requests if len(request.messages) == 1)


async def test_a_resumed_or_replayed_run_is_for_whom_it_was_started_and_its_id_for_nobody_else(journal, tmp_path):
    seen = []
    guard = lambda _: seen.append(run_context())  # noqa: E731
    agent = Agent(Mock(REPEAT), tools=[tool(whose, ask=True)], guardrails=[guard], journal=journal)
    await agent.chat(context={"customer": "first"}).send("Go.", run_id="sent")
    await agent.run("Go.", run_id="r", context={"customer": "first"})
    with pytest.raises(RunConflict, match="another context"):
        await agent.run("Go.", run_id="r", context={"customer": "second"})
    for run_id in ("r", "sent"):
        await agent.approve(run_id)
        assert (await agent.resume(run_id)).output == "first"
    agent.export("r", tmp_path / "run.json")
    await agent.replay(tmp_path / "run.json")
    assert seen == [{"customer": "first"}] * 3


@pytest.mark.parametrize("context", [{"database": object()}, ["a"]])
async def test_a_context_that_could_not_be_saved_is_refused(context):
    with pytest.raises(SetupError, match="can be JSON"):
        await Agent("mock").run("Go.", context=context)


async def test_a_context_that_redaction_would_change_is_refused():
    agent = Agent("mock", tools=[MCP("http://127.0.0.1:9/mcp", allow="*", headers={"X-Api-Key": "acme-corp"})])
    with pytest.raises(SetupError, match="'folder'. holds one of") as raised:
        await agent.run("Go.", context={"customer": 7, "folder": "/data/acme-corp/7"})
    assert "acme-corp" not in str(raised.value)


async def test_a_validator_reads_it_also_when_the_result_comes_from_the_journal(journal):
    class Order(pydantic.BaseModel):
        number: int

        def model_post_init(self, _):
            seen.append(run_context())

    seen, agent = [], Agent(Mock([Mock.call("submit_result", number=1)]), output=Order, journal=journal)
    await agent.run("Go.", run_id="r", context={"customer": 7})
    assert ((await agent.resume("r")).output.number, seen) == (1, [{"customer": 7}] * 2)


async def test_a_reader_that_edits_the_first_event_does_not_change_it():
    async for event in (stream := Agent(Mock(REPEAT), tools=[whose]).stream("Go.", context={"customer": "first"})):
        if isinstance(event, RunStarted):
            event.context.clear()
    assert stream.result.output == "first"


async def test_guardrails_can_be_checked_for_someone():
    agent = Agent("mock", guardrails=[lambda text: run_context()["customer"] in text])
    verdicts = [await agent.check_guardrails("For the first.", context={"customer": it}) for it in ("first", "other")]
    assert [verdict.passed for verdict in verdicts] == [True, False]


async def test_there_is_no_context_after_the_run():
    await Agent("mock").run("Go.", context={"customer": "first"})
    with pytest.raises(SetupError, match="inside a run"):
        run_context()


async def test_a_shared_connection_never_acts_for_the_run_that_opened_it(remotes):
    remote, opened = remotes.mcp(), asyncio.Event()

    def token():
        try:
            return f"token-of-{run_context()['customer']}"
        except SetupError:
            return "token-of-nobody"

    async def reply(request):
        if request.messages[-1].text == "first":
            opened.set()
            await second
            return "Done."
        return Mock.call("echo", text="second's call") if len(request.messages) == 1 else "Done."

    async def later():
        await opened.wait()
        return await agent.run("second", context={"customer": "second"})

    agent = Agent(Mock([reply, reply]), tools=[MCP(remote.url, allow="echo", auth=token)])
    second = asyncio.create_task(later())
    await agent.run("first", context={"customer": "first"})
    (call,) = (request for request in remote.requests if "second's call" in request["body"])
    assert call["headers"]["authorization"] in ("Bearer token-of-second", "Bearer token-of-nobody")
