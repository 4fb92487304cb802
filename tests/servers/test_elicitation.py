"""An MCP server's questions and progress reach the run whose call caused them, on both protocols."""

import asyncio
import json
import sys
from pathlib import Path

import pytest

from checkrein import MCP, Agent, Journal, Mock, SetupError, ToolProgress, run_context
from tests.support.calling import finished

ON_STDIO = [sys.executable, str(Path(__file__).with_name("asks_on_stdio.py"))]


@pytest.fixture(params=[False, True], ids=["stateless", "handshake"])
def remote(request, remotes):
    return remotes.asking(legacy=request.param)


def traveller(target, tool="book", server=None, **settings):
    def turn(request):
        last = request.messages[-1]
        return last.text if last.role == "tool" else Mock.call(tool, who=last.text)

    server = MCP(target, **{"allow": "*", "name": "flights"} | (server or {}))
    return Agent(Mock([turn] * 2), tools=[server], **settings)


def calls(remote):
    return [json.loads(it["body"])["params"] for it in remote.requests if it["what"] == "tools/call"]


async def test_overlapping_runs_on_one_session_each_get_their_own_question(remote):
    everyone, asked = asyncio.Barrier(3), {}

    async def on_prompt(question):
        asked[run_context()["who"]] = question
        await everyone.wait()
        return {"seats": len(run_context()["who"])}

    agent = traveller(remote.url, server={"shared": True}, on_prompt=on_prompt)
    results = await asyncio.gather(*(agent.run(who, context={"who": who}) for who in ("a", "bb", "ccc")))
    assert [result.text for result in results] == ["a: 1 False", "bb: 2 False", "ccc: 3 False"]
    for who, question in asked.items():
        assert question.message.startswith(f"The MCP server 'flights' asks: Seats for {who}?")
        assert (question.server, question.schema["required"]) == ("flights", ["seats"])


async def test_an_answer_that_does_not_fit_is_asked_for_again_and_never_sent(remote):
    answers, asked = iter(['{"seats": -77}', '{"seats": 1, "extra": -77}', '{"seats": 2}', "fish"]), []
    agent = traveller(remote.url, "dine", on_prompt=lambda question: asked.append(question.message) or next(answers))
    assert (await agent.run("a")).text == "a: fish"
    assert ["did not fit" in message for message in asked] == [False, True, True, False]
    assert not any(":-77" in request["body"] for request in remote.requests)


@pytest.mark.parametrize(
    ("on_prompt", "action", "told"),
    [(lambda _: None, "decline", ""), (None, "cancel", "nobody can be asked"), (lambda _: 1 / 0, "cancel", "Zero")],
)
async def test_a_question_with_no_answer_is_not_accepted(on_prompt, action, told, remote):
    (call,) = finished(await traveller(remote.url, on_prompt=on_prompt).run("a"))
    assert any(f'"action":"{action}"' in request["body"] for request in remote.requests)
    assert (call.outcome != "ok", told in call.text) == (True, True)


async def test_a_stateless_call_goes_on_from_each_pause_and_keeps_its_approval(remotes, journal, tmp_path):
    remote = remotes.asking()

    def agent():
        return traveller(remote.url, "dine", {"ask": "dine"}, journal=journal)

    await agent().run("a", run_id="trip")
    await agent().approve("trip")
    await agent().resume("trip")
    (wait,) = (await agent().resume("trip")).waiting_for
    assert (wait.kind, wait.schema["required"], remote.calls) == ("question", ["seats"], 1)
    with pytest.raises(SetupError, match="does not fit"):
        await agent().approve("trip", answer='{"seats": 0}')
    await agent().approve("trip", answer='{"seats": 2}')
    remote.set(replies={"tools/call": {"status": 429}})
    assert (await agent().resume("trip")).status == "failed"
    remote.set(replies={})
    assert "Which meal for 2?" in (await agent().resume("trip")).waiting_for[0].message
    await agent().approve("trip", answer="fish")
    assert (await agent().resume("trip")).text == "a: fish"
    assert ["inputResponses" in call for call in calls(remote)].count(False) == 1
    await Journal(journal).export("trip", export := tmp_path / "trip.json")
    remote.stop()
    assert (await agent().replay(export)).text == "a: fish"


async def test_a_server_that_has_forgotten_its_question_is_not_called_afresh(remotes, sqlite_file):
    await traveller(remotes.asking().url, journal=sqlite_file).run("a", run_id="trip")
    agent = traveller((restarted := remotes.asking()).url, journal=sqlite_file)
    await agent.approve("trip", answer='{"seats": 2}')
    (call,) = finished(await agent.resume("trip"))
    assert (call.outcome, restarted.calls) == ("unknown", 1)


@pytest.mark.parametrize("idempotent", [(), "book"])
async def test_a_handshake_era_call_is_made_again_only_if_that_is_safe_or_allowed(idempotent, remotes, sqlite_file):
    remote = remotes.asking(legacy=True)
    agent = traveller(remote.url, server={"idempotent": idempotent}, journal=sqlite_file)
    await agent.run("a", run_id="trip")
    assert ([wait.kind for wait in (await agent.resume("trip")).waiting_for], remote.calls) == (["question"], 1)
    await agent.approve("trip", answer='{"seats": 2}')
    if not idempotent:
        assert ([wait.kind for wait in (await agent.resume("trip")).waiting_for], remote.calls) == (["unknown"], 1)
        await agent.resolve("trip", outcome="retry")
    assert ((await agent.resume("trip")).text, remote.calls) == ("a: 2 False", 2)


async def test_a_denied_question_ends_the_call_without_starting_it_again(remote, sqlite_file):
    agent = traveller(remote.url, journal=sqlite_file)
    await agent.run("a", run_id="trip")
    await agent.deny("trip")
    (call,) = finished(await agent.resume("trip"))
    assert call.outcome != "ok"
    assert all("decline" in str(again["inputResponses"]) for again in calls(remote)[1:])


@pytest.mark.parametrize(("runs", "outcome"), [(1, "accept"), (2, "refused")])
async def test_a_question_that_names_no_call_is_asked_only_if_one_run_can_have_caused_it(runs, outcome):
    asked = []
    agent = traveller([*ON_STDIO, str(runs)], server={"shared": True}, on_prompt=lambda it: asked.append(it) or "yes")
    results = await asyncio.gather(*(agent.run("a") for _ in range(runs)))
    assert [result.text for result in results] == [outcome] * runs
    assert ["https://pay.example" in question.message for question in asked] == [True] * (runs == 1)


@pytest.mark.parametrize(
    "schema", [{"properties": {"a": {"type": "nonsense"}}}, {"properties": {"a": {"type": "object"}}}]
)
async def test_a_question_that_no_answer_can_fit_is_cancelled_and_the_run_goes_on(schema, remotes):
    params = {"message": "Well?", "requestedSchema": {"type": "object", **schema}}
    needed = {
        "resultType": "input_required",
        "inputRequests": {"q": {"method": "elicitation/create", "params": params}},
    }
    remote = remotes.asking(replies={"tools/call": [{"result": needed}]})
    assert (await traveller(remote.url, "search", on_prompt=lambda _: {"a": {"b": 1}}).run("a")).ok
    assert "accept" not in str(calls(remote))


async def test_progress_reaches_the_stream_of_the_run_that_called(remote):
    agent = traveller(remote.url, "search", {"shared": True})

    async def progress(who):
        async with agent.stream(who) as stream:
            return [event.text async for event in stream if isinstance(event, ToolProgress)]

    assert await asyncio.gather(*map(progress, "ab")) == [[f"Searching for {who}", "2 of 2"] for who in "ab"]
