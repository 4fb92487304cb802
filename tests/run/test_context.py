"""Whom a run is for."""

import asyncio

import pytest

from checkrein import MCP, Agent, Mock, RunConflict, SetupError, run_context, tool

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
