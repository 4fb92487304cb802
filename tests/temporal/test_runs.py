"""Runs that are submitted from Python to a real worker."""

import asyncio

import pytest
from temporalio.client import Client, WorkflowFailureError
from temporalio.worker import Worker

from checkrein import (
    Agent,
    CheckreinError,
    PartialOutput,
    ProviderError,
    RunBusy,
    RunConflict,
    ServerError,
    SetupError,
    TextDelta,
    ToolStarted,
)
from checkrein.temporal import TemporalAgent
from checkrein.types.events import SecretRedacted
from tests.support.journals import everything_in, sql
from tests.support.processes import free_port, wait_until
from tests.temporal import served
from tests.temporal.own_workflow import Order

pytestmark = pytest.mark.cluster


async def until(condition):
    await asyncio.to_thread(wait_until, condition)


async def workflow_of(site, run_id):
    return (await Client.connect(site.address)).get_workflow_handle(f"{site.queue}/{run_id}")


async def test_a_run_gives_the_events_and_the_result_that_it_gives_here(site, tag, tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD", str(tmp_path))
    here = [event async for event in served.agents(tmp_path / "runs.db")[0].stream(tag, run_id=tag)]
    there = [event async for event in site.remote("shop").stream(tag, run_id=tag)]
    assert [type(event) for event in there] == [type(event) for event in here if not isinstance(event, PartialOutput)]
    result = there[-1].result
    assert result.to_dict() | {"events": []} == here[-1].result.to_dict() | {"events": []}
    assert result == await site.agents["shop"].resume(tag) == await site.remote("shop").run(tag, run_id=tag)
    assert (result.output, site.effects(tag)) == (served.Receipt(3), [f"paid {tag}"])


async def test_temporals_history_holds_ids_and_no_conversation(site, tag):
    run_id = (await site.remote("shop").run(f"{tag} is a private matter")).run_id
    await (workflow := await workflow_of(site, run_id)).result()
    history = b"".join(event.SerializeToString() for event in (await workflow.fetch_history()).events)
    assert (run_id.encode() in history, b"private" in history) == (True, False)


def test_a_detached_run_is_found_later_by_a_program_that_knows_only_the_agents_name(site, tag):
    def named():
        return TemporalAgent("shop", site.address, journal=site.journal, task_queue=site.queue)

    assert named().result_sync(named().start_sync(tag, context={"for": " for 7"})).output == '{"total":3}'
    assert site.effects(tag) == [f"paid {tag} for 7"]


async def test_a_waiting_run_holds_no_worker_and_goes_on_when_all_is_decided(empty_site, tag):
    empty_site.worker("--concurrency", "1")
    first, second = (await (careful := empty_site.remote("careful")).run(tag, run_id="r")).waiting_for
    assert (await empty_site.remote("shop").run("other")).ok
    await careful.approve("r", first.call)
    assert ((await careful.result("r")).waiting_for, empty_site.effects(tag)) == ([second], [])
    await careful.deny("r", second.call)
    events = [event async for event in careful.follow("r")]
    assert (TextDelta("Both.") in events, empty_site.effects(tag)) == (True, [f"paid {tag}"])
    assert [type(event).__name__ for event in events].count("RunResumed") == 1


async def test_a_worker_makes_an_edited_call_and_goes_on_by_itself_after_an_expiry(empty_site, tag):
    empty_site.worker(names=("careful", "hasty"))
    await (hasty := empty_site.remote("hasty")).start(tag, run_id="late")
    first, second = (await (careful := empty_site.remote("careful")).run(tag, run_id="r")).waiting_for
    await careful.approve("r", first.call, arguments={"tag": f"{tag} less"}, by="duty-manager")
    await careful.deny("r", second.call)
    assert (await careful.result("r")).ok
    while (result := await hasty.result("late")).status == "paused":
        await asyncio.sleep(0.2)
    assert (result.output, empty_site.effects(tag)) == ("Unpaid.", [f"paid {tag} less"])


async def test_a_decision_whose_signal_is_lost_is_found_all_the_same(site, tag):
    for wait in (await site.remote("careful").run(tag, run_id=tag)).waiting_for:
        await site.agents["careful"].approve(tag, wait.call)  # Knows nothing of Temporal.
    assert ((await site.remote("careful").result(tag)).output, len(site.effects(tag))) == ("Both.", 2)


@pytest.mark.parametrize("way", ["task", "block", "id"])
async def test_cancelling_reaches_the_running_tool_and_leaves_it_in_doubt(way, site, tag):
    slow = site.remote("slow")
    if way == "task":
        running = asyncio.create_task(slow.run(tag, run_id=tag))
        await until(lambda: site.effects(tag))
        running.cancel()
        await asyncio.wait([running])
    elif way == "block":
        async with slow.stream(tag, run_id=tag) as stream:
            async for event in stream:
                if isinstance(inner := event.innermost, ToolStarted) and inner.name == "hold":
                    break
    else:
        await slow.start(tag, run_id=tag)
        await until(lambda: site.effects(tag))
        await slow.cancel(tag)
    assert ((await slow.result(tag)).status, site.effects(tag)) == ("cancelled", [f"holding {tag}", f"cancelled {tag}"])
    assert [wait.kind for wait in (await slow.resume(tag)).waiting_for] == ["unknown"]
    await slow.resolve(tag, outcome="happened")
    assert (await slow.result(tag)).output == "Done."


async def test_a_paused_run_that_is_cancelled_stays_so_though_it_is_approved(site, tag):
    waits = (await (careful := site.remote("careful")).run(tag, run_id=tag)).waiting_for
    await careful.cancel(tag)
    for wait in waits:
        await careful.approve(tag, wait.call)
    assert ((await careful.result(tag)).status, site.effects(tag)) == ("cancelled", [])


async def test_one_who_only_watches_cancels_nothing(site, tag):
    await (slow := site.remote("slow")).start(tag, run_id=tag)
    await until(lambda: site.effects(tag))
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(slow.result(tag), 0.5)
    site.let_go(tag)
    assert (await slow.result(tag)).ok


async def test_a_terminated_workflow_is_reported_and_its_call_is_not_cut_short(site, tag):
    await (slow := site.remote("slow")).start(tag, run_id=tag)
    await until(lambda: site.effects(tag))
    await (await workflow_of(site, tag)).terminate()
    with pytest.raises(CheckreinError, match="terminated"):
        await slow.result(tag)
    await asyncio.sleep(4)  # The worker hears of it.
    site.let_go(tag)
    assert ((await slow.resume(tag)).ok, site.effects(tag)) == (True, [f"holding {tag}", f"paid {tag}"])


async def test_a_providers_error_is_raised_here_with_its_result_and_is_not_retried(site, tag):
    with pytest.raises(ProviderError, match="Check the API key") as failure:
        await site.remote("broken").run(tag)
    events = [type(event).__name__ for event in failure.value.result.events]
    assert (failure.value.status, events.count("ModelRequested")) == (401, 1)


async def test_what_the_worker_cannot_run_is_refused_with_the_reason(site, tag, postgres):
    where = {"server": site.address, "task_queue": site.queue}
    for remote, error, words in [
        (TemporalAgent("shops", journal=site.journal, **where), SetupError, "Did you mean 'shop'"),
        (TemporalAgent(served.agents(site.journal, max_turns=2)[0], **where), RunConflict, "another set of limits"),
        (TemporalAgent("shop", journal=postgres.new_database(), **where), SetupError, "same journal"),
    ]:
        with pytest.raises(error, match=words):
            await remote.run(tag)
    assert sql(site.journal, f"SELECT DISTINCT status FROM runs WHERE prompt = '{tag}'") == [("failed",)]
    await site.remote("shop").start(tag, run_id=tag)
    with pytest.raises(RunConflict, match="another prompt"):
        await site.remote("shop").run("Other.", run_id=tag)


async def test_a_server_or_namespace_that_is_not_there_is_named_and_nothing_is_queued(site, tag):
    agent = Agent("mock", name="a", journal=site.journal)
    for where, words in [
        (
            {"server": (nowhere := f"127.0.0.1:{free_port()}")},
            f"Cannot reach Temporal at {nowhere}: Connection refused",
        ),
        ({"server": site.address, "namespace": "absent"}, "Namespace absent is not found"),
    ]:
        with pytest.raises(ServerError, match=words):
            await TemporalAgent(agent, **where).run("Go.", run_id=tag)
    assert sql(site.journal, f"SELECT * FROM runs WHERE id = '{tag}'") == []


@pytest.mark.parametrize(("agent", "answer"), [("shop", '{"total":3}'), ("broken", "failed")])
async def test_a_users_own_sandboxed_workflow_gets_an_outcome(agent, answer, site, tag):
    async with Worker(client := await Client.connect(site.address), task_queue=tag, workflows=[Order]):
        assert await client.execute_workflow(Order.run, args=[agent, tag, site.queue], id=tag, task_queue=tag) == answer


@pytest.mark.parametrize("when", [0.02, 0.04, 0.06, 0.08, 0.1, 0.15, "running"])
async def test_cancelling_a_users_workflow_cancels_its_run(when, site, tag):
    async with Worker(client := await Client.connect(site.address), task_queue=tag, workflows=[Order]):
        order = await client.start_workflow(Order.run, args=["slow", tag, site.queue], id=tag, task_queue=tag)
        await (until(lambda: site.effects(tag)) if when == "running" else asyncio.sleep(when))
        await order.cancel()
        with pytest.raises(WorkflowFailureError):
            await order.result()
    assert sql(site.journal, f"SELECT status FROM runs WHERE prompt = '{tag}'") in ([], [("cancelled",)])
    assert (await order.describe()).status.name == "CANCELED"


async def test_a_run_that_is_cancelled_has_its_result_though_no_worker_is_up(empty_site):
    shop = empty_site.remote("shop")
    waiting = asyncio.create_task(shop.run("Go.", run_id="r"))
    client = await Client.connect(empty_site.address)
    while not (await client.count_workflows(f"WorkflowId = '{empty_site.queue}/r'")).count:
        await asyncio.sleep(0.1)
    await shop.cancel("r")
    assert [(await waiting).status, (await shop.result("r")).status] == ["cancelled"] * 2


async def test_a_run_that_was_resumed_outside_the_workers_hears_a_cancel(empty_site, tag, monkeypatch):
    monkeypatch.setenv("WORLD", str(empty_site.folder))
    await (slow := empty_site.remote("slow")).start(tag, run_id="r")
    here = asyncio.create_task(empty_site.agents["slow"].resume("r"))
    await until(lambda: empty_site.effects(tag))
    await slow.cancel("r")
    assert ((await here).status, empty_site.effects(tag)) == ("cancelled", [f"holding {tag}", f"cancelled {tag}"])
    await empty_site.agents["slow"].resolve("r", outcome="happened")
    assert (await empty_site.agents["slow"].resume("r")).ok


async def test_cancelling_says_so_if_the_runs_holder_has_not_let_go(empty_site, tag, monkeypatch):
    monkeypatch.setattr("checkrein.temporal.client._CANCEL_WAIT", 1)
    await (slow := empty_site.remote("slow")).start(tag, run_id="r")
    sql(empty_site.journal, "UPDATE runs SET holder = '1 - elsewhere', lease = 'frozen', held_until = 1e10")
    with pytest.raises(RunBusy, match="not cancelled yet"):
        await slow.cancel("r")


async def test_a_cancel_that_no_worker_has_seen_does_not_stop_the_run_at_a_later_pause(empty_site, tag):
    await (careful := empty_site.remote("careful")).start(tag, run_id="r")
    await careful.cancel("r")
    paused = await empty_site.agents["careful"].resume("r")
    empty_site.worker()
    with pytest.raises(WorkflowFailureError):
        await (await workflow_of(empty_site, "r")).result()
    assert sql(empty_site.journal, "SELECT status FROM runs") == [("paused",)]
    for wait in paused.waiting_for:
        await careful.approve("r", wait.call)
    assert (await careful.resume("r")).output == "Both."


async def test_a_secret_that_only_workers_know_leaves_the_queue_and_its_prompt_can_be_given_again(empty_site, tag):
    site, secret = empty_site, "the-workers-own-key"
    keyed = TemporalAgent("keyed", site.address, journal=site.journal, task_queue=site.queue)
    await keyed.start(prompt := f"Use {secret} now.", run_id="stopped")
    await keyed.cancel("stopped")
    await keyed.start("Go.", run_id="for a secret", context={"key": secret})
    site.worker("--concurrency", "1", names=["keyed", "slow"], ONLY_ON_WORKERS=secret)
    with pytest.raises(SetupError, match="one of the agent's secrets"):
        await keyed.result("for a secret")
    await site.remote("slow").start(tag)
    await until(lambda: site.effects(tag))
    await keyed.start(prompt, run_id="r")
    await until(lambda: secret.encode() not in everything_in(site.journal))
    await keyed.start(prompt, run_id="r")
    assert secret.encode() not in everything_in(site.journal)
    site.let_go(tag)
    results = [await keyed.run(prompt, run_id=it) for it in ("r", "r", "stopped")]
    assert [(it.output, SecretRedacted in map(type, it.events)) for it in results] == [("Done.", True)] * 3
    with pytest.raises(RunConflict, match="another prompt"):
        await keyed.run(f"Use {secret} later.", run_id="r")
