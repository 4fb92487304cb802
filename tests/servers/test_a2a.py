"""A2A agents, on the official SDK's server."""

import asyncio
import json
import re
import subprocess
import sys

import pytest
from a2a.client.card_resolver import parse_agent_card

from checkrein import A2A, Agent, Journal, Media, Mock, ServerError, SetupError, tool
from tests.support.calling import finished, make_calls

ASK = Mock.call("echo", message="hi")
CANCELS = {"CancelTask", "tasks/cancel"}


def text(words):
    return [{"text": words}]


@pytest.fixture(params=["1.0 streamed", "1.0 polled", "0.3 streamed", "0.3 polled"])
def agent_server(request, remotes):
    version, how = request.param.split()
    card = {"capabilities": {"streaming": how == "streamed"}}
    return lambda **options: remotes.a2a(versions=[version], card=card, **options)


@pytest.mark.parametrize("task", [False, True])
async def test_an_agent_answers_with_a_message_or_a_task(task, agent_server):
    remote = agent_server(task=task, delay=0.1)
    (result,) = await make_calls([A2A(remote.url)], ASK)
    assert (result.outcome, result.text, remote.calls) == ("ok", "echo: hi", 1)


async def test_every_status_message_and_artifact_is_folded_and_files_become_media(agent_server):
    files = [
        {"raw": "cGl4ZWxz", "mediaType": "image/png", "filename": "a.png"},
        {"url": "http://127.0.0.1:9/b.pdf", "mediaType": "application/pdf"},
        {"data": {"score": 0.5}},
    ]
    steps = [
        {"state": "WORKING", "parts": text("Looking.")},
        {"artifact": "a", "parts": text("No fr"), "wait": 0.05},
        {"artifact": "a", "parts": text("aud."), "append": True},
        {"artifact": "b", "parts": files},
        {"state": "COMPLETED"},
    ]
    result = await Agent(Mock([ASK, "Done."]), tools=[A2A(agent_server(steps=[steps]).url)]).run("Go.")
    assert finished(result)[0].text == 'Looking.\nNo fraud.\n{"score":0.5}'
    assert result.media == [Media(b"pixels", "image/png", "a.png"), Media(b"", "application/pdf", url=files[1]["url"])]


async def test_the_model_can_answer_a_request_for_more_input(agent_server):
    question = [{"state": "INPUT_REQUIRED", "parts": text("Which order?")}]
    remote = agent_server(steps=[question, [{"state": "COMPLETED", "parts": text("Cleared."), "wait": 0.2}]])

    def follow_up(request):
        return Mock.call("echo", message="1042", task_id=re.search('task_id "(.+)"', request.messages[-1].text)[1])

    asked, answered, lost = await make_calls(
        [A2A(remote.url)], ASK, follow_up, Mock.call("echo", message="x", task_id="none")
    )
    assert (asked.text.startswith("Which order?"), answered.text, lost.outcome, remote.calls) == (
        True,
        "Cleared.",
        "not_run",
        2,
    )


@pytest.mark.parametrize(
    ("state", "words"),
    [("FAILED", "failed"), ("REJECTED", "rejected"), ("CANCELED", "cancelled"), ("AUTH_REQUIRED", "sign-in")],
)
async def test_a_task_that_does_not_complete_is_an_error_with_its_message(state, words, agent_server):
    (result,) = await make_calls([A2A(agent_server(steps=[[{"state": state, "parts": text("Why.")}]]).url)], ASK)
    assert (result.outcome, words in result.text, result.text.endswith("Why.")) == ("error", True, True)


async def test_the_deadline_cancels_the_remote_task_and_the_message_is_not_sent_again(agent_server):
    remote = agent_server(task=True, delay=60)
    results = await make_calls([A2A(remote.url, timeout=0.5, idle_timeout=60)], ASK, ASK)
    assert ([result.outcome for result in results], remote.calls) == (["unknown", "not_run"], 1)
    assert CANCELS & set(remote.seen)


async def test_cancelling_the_run_cancels_the_remote_task(agent_server):
    remote = agent_server(task=True, delay=60)
    run = asyncio.create_task(make_calls([A2A(remote.url, idle_timeout=60)], ASK))
    while not remote.calls:
        await asyncio.sleep(0.02)
    await asyncio.sleep(0.4)
    run.cancel()
    await asyncio.wait([run])
    assert (run.cancelled(), bool(CANCELS & set(remote.seen))) == (True, True)


async def test_a_silent_agent_outlasts_the_http_librarys_default_timeout(remotes):
    (result,) = await make_calls([A2A(remotes.a2a(delay=5.5).url)], ASK)
    assert result.text == "echo: hi"


async def test_polling_outlasts_an_outage(remotes):
    outage = {"GetTask": [None, *[{"status": 503}] * 6]}
    remote = remotes.a2a(task=True, delay=0.5, replies=outage)
    (result,) = await make_calls([A2A(remote.url)], ASK)
    assert (result.text, remote.calls) == ("echo: hi", 1)


async def test_a_task_that_makes_no_progress_is_given_up_and_cancelled(agent_server):
    remote = agent_server(steps=[[{"state": "WORKING", "parts": text("Begun.")}, {"wait": 60}]])
    (result,) = await make_calls([A2A(remote.url, idle_timeout=0.3)], ASK)
    assert (result.outcome, result.text.endswith("Begun."), remote.seen[-1] in CANCELS) == ("unknown", True, True)


async def test_separate_parts_stay_apart_and_whole_numbers_whole(agent_server):
    parts = [*text("Total: 12"), *text("34 items"), {"data": {"id": 1042}}]
    (result,) = await make_calls(
        [A2A(agent_server(steps=[[{"artifact": "a", "parts": parts}, {"state": "COMPLETED"}]]).url)], ASK
    )
    assert result.text == 'Total: 12\n34 items\n{"id":1042}'


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        ({"status": 429, "headers": {"retry-after": "3600"}}, "not_run"),
        ({"status": 413}, "not_run"),
        ({"status": 408}, "unknown"),
        ({"error": {"code": -32001, "message": "Request timed out"}}, "unknown"),
        ({"status": 307, "headers": {"location": "/elsewhere"}}, "not_run"),
        ({"error": {"code": -32602, "message": "Bad parameters"}}, "error"),
        ({"error": {"code": -32603, "message": "Crashed"}}, "unknown"),
        ({"status": 502}, "unknown"),
        ({"body": "{", "then": "cut"}, "unknown"),
    ],
)
async def test_a_failure_says_whether_the_agent_can_have_acted(reply, outcome, remotes):
    remote = remotes.a2a(replies={"SendMessage": reply})
    (result,) = await make_calls([A2A(remote.url)], ASK)
    assert (result.outcome, remote.calls) == (outcome, 1)


@pytest.mark.parametrize("form", ["dict", "sdk", "file"])
async def test_a_given_card_is_copied_and_none_is_fetched(form, agent_server, tmp_path):
    remote = agent_server()
    (path := tmp_path / "card.json").write_text(json.dumps(remote.card), "utf-8-sig")
    card = {"dict": remote.card, "sdk": parse_agent_card(json.loads(json.dumps(remote.card))), "file": path}[form]
    agent = A2A(card=card, name="fraud", description="Checks orders.")
    remote.card.clear()
    mock = Mock([Mock.call("fraud", message="hi"), "Done."])
    await Agent(mock, tools=[agent]).run("Private task.")
    assert (remote.calls, remote.discoveries, mock.requests[0].tools[0].description) == (1, 0, "Checks orders.")
    assert "Private" not in json.dumps(remote.requests)


@pytest.mark.parametrize("preflight", ["local", "off"])
async def test_a_card_that_points_to_another_origin_is_refused(preflight, remotes):
    other = remotes.a2a()
    result = await Agent(
        "mock", tools=[A2A(remotes.a2a(interface=f"{other.origin}/rpc").url)], preflight=preflight
    ).run("Go.")
    assert ("another origin" in result.reason, other.seen) == (True, [])


@pytest.mark.parametrize(
    ("tamper", "ok"), [({}, True), ({"description": "Other."}, False), ({"signatures": []}, False)]
)
async def test_with_trusted_keys_the_card_must_be_signed_by_one(tamper, ok, remotes):
    remote = remotes.a2a(signed="EdDSA", tamper=tamper)
    assert (await Agent("mock", tools=[A2A(remote.url, trusted_keys=[remote.key])]).run("Go.")).ok == ok


@pytest.mark.parametrize(
    "settings",
    [{}, {"card": {}}, {"url": "fraud.example"}, {"url": "https://fraud.example", "trusted_keys": [{"kty": "x"}]}],
)
def test_an_agent_that_cannot_be_reached_or_checked_is_refused(settings):
    with pytest.raises(SetupError):
        Agent("mock", tools=[A2A(**settings)])


@pytest.mark.parametrize(("options", "waits"), [({}, True), ({"idle_timeout": 30}, False)])
async def test_a_0_3_agent_is_waited_for_as_its_last_message_may_never_be_in_the_task(options, waits, remotes):
    remote = remotes.a2a(versions=["0.3"], task=True)
    (result,) = await make_calls([A2A(remote.url, **options)], ASK)
    (sent,) = [json.loads(request["body"]) for request in remote.requests if request["what"] == "message/send"]
    assert (result.text, sent["params"]["configuration"]["blocking"]) == ("echo: hi", waits)


def test_loading_the_sdk_warns_of_nothing():
    subprocess.run([sys.executable, "-W", "error", "-c", "import checkrein.servers.a2a.connection"], check=True)


def sent_with(remote):
    """The context id and the cookie of each message."""
    sent = [request for request in remote.requests if request["what"] == "SendMessage"]
    return [(json.loads(it["body"])["params"]["message"].get("contextId"), it["headers"].get("cookie")) for it in sent]


async def test_a_context_id_and_cookies_last_through_a_run_or_chat_and_never_reach_another(remotes):
    message = {"messageId": "m", "role": "ROLE_AGENT", "contextId": "talk", "parts": text("Hello.")}
    remote = remotes.a2a(replies={"SendMessage": {"result": {"message": message}, "headers": {"set-cookie": "a=b"}}})
    new, known = (None, None), ("talk", "a=b")
    script = Mock([ASK, "Done."] * 3)
    async with Agent(script, tools=[A2A(remote.url, timeout=None, start_timeout=None)]) as agent:
        chat, other = agent.chat(), agent.chat()
        for send in (chat.send, other.send, agent.run, chat.send, agent.run):
            await send("Go.")
        chat.clear_history()
        await chat.send("Go.")
    await make_calls([A2A(remote.url)], ASK, ASK)
    assert sent_with(remote) == [new, new, new, known, new, new, new, known]


def greeter(remotes):
    message = {"messageId": "m", "role": "ROLE_AGENT", "contextId": "talk", "parts": text("Hello.")}
    return remotes.a2a(replies={"SendMessage": {"result": {"message": message}}})


async def test_a_saved_chat_keeps_its_context_id_until_it_is_cleared_or_the_address_changes(remotes, tmp_path):
    async def send(remote, chat_id, *, clear=False):
        agent = Agent(Mock([ASK, "Done."] * 4), tools=[A2A(remote.url)], journal=tmp_path / "runs.db")
        chat = await asyncio.to_thread(agent.chat, id=chat_id)
        if clear:
            await chat.clear()
        await chat.send("Go.")

    remote, moved = greeter(remotes), greeter(remotes)
    for chat_id in "aba":
        await send(remote, chat_id)
    await send(remote, "a", clear=True)
    await send(moved, "b")
    assert [context for context, _ in sent_with(remote) + sent_with(moved)] == [None, None, "talk", None, None]


async def test_a_context_id_lasts_across_a_pause_for_approval(remotes, tmp_path):
    remote, journal = greeter(remotes), tmp_path / "runs.db"
    agent = Agent(Mock([ASK, ASK, "Done."]), tools=[A2A(remote.url, ask=True)], journal=journal)
    while (result := await agent.run("Go.", run_id="r")).status == "paused":
        await Journal(journal).approve("r")
    assert (result.ok, sent_with(remote)) == (True, [(None, None), ("talk", None)])


async def test_a_sub_agent_keeps_a_context_id_of_its_own(remotes):
    remote = greeter(remotes)
    helper = Agent(Mock([ASK, "Done."] * 2), tools=[A2A(remote.url)])
    delegate = Mock.call("helper", prompt="Go.")
    await make_calls([A2A(remote.url), tool(helper, name="helper")], ASK, delegate, delegate, ASK)
    assert [context for context, _ in sent_with(remote)] == [None, None, "talk", "talk"]


async def test_an_agent_that_requires_an_extension_is_refused_unless_the_caller_names_it(remotes):
    extensions = [{"uri": "urn:pay", "required": True}, {"uri": "urn:optional"}]
    remote = remotes.a2a(card={"capabilities": {"extensions": extensions}})
    with pytest.raises(ServerError, match=r"lacks: urn:pay\. "):
        await make_calls([A2A(remote.url)], ASK)
    assert remote.calls == 0
    (result,) = await make_calls([A2A(remote.url, headers={"A2A-Extensions": "urn:pay"})], ASK)
    assert result.text == "echo: hi"


async def test_a_task_that_failed_by_timing_out_may_have_taken_effect(remotes):
    remote = remotes.a2a(steps=[[{"state": "FAILED", "parts": text("The bank timed out.")}]])
    assert [result.outcome for result in await make_calls([A2A(remote.url)], ASK)] == ["unknown"]
