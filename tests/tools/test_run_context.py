"""`RunContext` and `deps`, as a tool sees them."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass

import pytest

from checkrein import Agent, Hooks, Mock, RunContext, idempotency_key, tool
from tests.support.calling import make_calls
from tests.support.journals import everything_in


@dataclass
class Deps:
    shop: str
    token: str = "live-object-marker"


Run = RunContext[Deps]
SCRIPT = [Mock.call("whose"), lambda request: request.messages[-1].text]


def whose(run: RunContext[Deps]) -> str:
    return f"{run.deps.shop} {run.context.get('customer')}"


async def test_the_model_is_not_shown_the_run_and_cannot_give_one():
    def aliased(run: Run, order: int) -> str:
        return run.deps.shop

    offered = await Agent("mock", tools=[whose, aliased]).offered_tools()
    assert [list(it.schema["properties"]) for it in offered] == [[], ["order"]]
    calls = Mock.call("whose", run={"context": {"customer": 8}}), Mock.call("aliased", order=1)
    forged, good = await make_calls([whose, aliased], *calls, deps=Deps("north"))
    assert (forged.outcome, good.text) == ("not_run", "north")


async def test_overlapping_runs_each_see_their_own_and_the_agents_deps_are_the_default():
    together = asyncio.Barrier(3)

    async def waiting(run: RunContext[Deps]) -> str:
        await together.wait()
        return whose(run)

    agent = Agent(Mock(SCRIPT), tools=[tool(waiting, name="whose")], deps=Deps("main"))
    given = {7: Deps("north"), 8: Deps("south"), 9: None}
    results = await asyncio.gather(*(agent.run("Go.", context={"customer": n}, deps=it) for n, it in given.items()))
    assert [it.output for it in results] == ["north 7", "south 8", "main 9"]


def test_blocking_calls_streams_chats_and_sub_agents_pass_them_on():
    agent, given = Agent(Mock(SCRIPT), name="child", tools=[whose]), {"context": {"customer": 7}, "deps": Deps("north")}

    async def streamed():
        return [it async for it in agent.stream("Go.", **given)][-1].result

    results = agent.run_sync("Go.", **given), asyncio.run(streamed()), agent.chat(**given).send_sync("Go.")
    assert [it.output for it in results] == ["north 7"] * 3
    parent = Agent(Mock([Mock.call("child", prompt="Go."), SCRIPT[1]]), tools=[agent])
    assert "north 7" in parent.run_sync("Go.", **given).output


async def test_deps_are_never_saved_or_exported_so_a_resume_is_given_its_own(sqlite_file, tmp_path):
    agent = Agent(Mock(SCRIPT), tools=[tool(whose, ask=True)], journal=sqlite_file, deps=Deps("main"))
    await agent.run("Go.", run_id="r", context={"customer": 7}, deps=Deps("north"))
    await agent.approve("r")
    result = await agent.resume("r", deps=Deps("south"))
    await agent.journal.export("r", file := tmp_path / "run.json")
    assert result.output == (await agent.replay(file)).output == "south 7"
    shown = [everything_in(sqlite_file).decode("latin-1"), file.read_text(), result.to_json(), repr(agent.settings)]
    assert [text for text in shown if Deps.token in text] == []


async def test_a_hook_and_its_tool_see_the_same_call_and_key():
    seen = []

    class Watch(Hooks):
        def before_call(self, run, call):
            seen.append((run.run_id, run.call.id, run.idempotency_key))

    def pay(run: RunContext) -> None:
        seen.append((run.run_id, run.call.id, idempotency_key()))

    await make_calls([pay], Mock.call("pay"), Mock.call("pay"), hooks=Watch())
    assert seen[0] == seen[1] != seen[2] == seen[3]


def test_a_test_can_build_one_and_its_context_is_read_only():
    run = RunContext(context={"customer": 7}, deps=Deps("north"))
    assert (whose(run), Deps.token in repr(run)) == ("north 7", False)
    with pytest.raises(TypeError):
        run.context["customer"] = 8


@pytest.mark.parametrize(
    ("given", "own", "seen"), [("run", "own", "run"), (None, "own", "own"), (None, None, "parent")]
)
async def test_a_sub_agent_has_the_runs_deps_or_else_its_own_or_else_its_parents(given, own, seen):
    child = Agent(Mock(SCRIPT), name="child", tools=[whose], deps=own and Deps(own))
    parent = Agent(Mock([Mock.call("child", prompt="Go."), SCRIPT[1]]), tools=[child], deps=Deps("parent"))
    assert f"{seen} None" in (await parent.run("Go.", deps=given and Deps(given))).output
