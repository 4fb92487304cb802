"""Chats and runs that outgrow the window even without their tool results."""

import asyncio
import json
import re
from itertools import pairwise

import pytest

from checkrein import (
    Agent,
    ContextShrunk,
    ContextSummarised,
    Hooks,
    Judge,
    Message,
    Mock,
    ProviderError,
    Text,
    TextDelta,
)
from tests.support.server import failure
from tests.support.wire import DIALECTS, agent_on, calls_in, objects, results_in, says

TOO_LONG = failure(400, "This model's maximum context length is exceeded.")
CHAT = "openai-compatible"
FILLER = "Some words. " * 20


def messages_in(body):
    return body.get("messages") or body.get("input") or body["contents"]


def asks_for_summary(body):
    return "Summarise this conversation" in json.dumps(body)


def is_summary(event):
    return isinstance(event, ContextSummarised)


class Windowed:
    """A model that counts tokens, and refuses more than its window. Its summaries keep each FACT that it reads."""

    def __init__(self, server, window, provider=CHAT, answer=lambda body: {"text": FILLER}, summary=None):
        self.window, self.provider, self.answer, self.summary = window, provider, answer, summary
        self.refused, self.summarised, self.answered = [], [], []
        server.play(self)

    def __call__(self, body):
        if (tokens := len(json.dumps(body)) // 4) > self.window:
            self.refused.append(body)
            return TOO_LONG
        if asks_for_summary(body):
            self.summarised.append(body)
            facts = " ".join(dict.fromkeys(re.findall(r"FACT\w+", json.dumps(body))))
            return self.summary or says(self.provider, f"SUMMARY {facts}", usage=(tokens, 20))
        self.answered.append(body)
        return says(self.provider, **self.answer(body), usage=(tokens, 60))


def exchanges(count):
    said = [("user", "FACT{} " + FILLER), ("assistant", FILLER)]
    return [{"role": role, "content": text.format(number)} for number in range(count) for role, text in said]


def note(text: str) -> str:
    return "Noted."


def taking_notes(count, thinking=""):
    """Answers with that many long calls, which no clearing of results makes shorter."""
    numbers = iter(range(count))

    def answer(body):
        if (number := next(numbers, None)) is None:
            return {"text": "Done."}
        return {"calls": [(f"id{number}", "note", {"text": f"{number} {FILLER * 2}"})], "thinking": thinking}

    return answer


async def test_a_chat_of_a_thousand_sends_never_fails_and_only_a_rare_summary_changes_what_was_sent(server):
    model, summaries = Windowed(server, 4000, answer=lambda body: {"text": "A short answer. " * 4}), []
    async with agent_on(server, system="Be brief.", context_window=4000) as agent:
        chat = agent.chat()
        for number in range(1000):
            result = await chat.send(f"Question {number}. {'FACT1' * (not number)}")
            assert result.ok
            summaries.append(any(map(is_summary, result.events)))
    sent = [body["messages"] for body in model.answered]
    assert [later[: len(earlier)] != earlier for earlier, later in pairwise(sent)] == summaries[1:]
    assert (10 < sum(summaries) == len(model.summarised) < 25, model.refused) == (True, [])
    assert {json.dumps(messages[0]) for messages in sent} == {'{"role": "system", "content": "Be brief."}'}
    assert [message["role"] for message in sent[-1] if "FACT1" in message["content"]] == ["assistant"]


@pytest.mark.parametrize("provider", DIALECTS)
async def test_overlapping_chats_go_on_when_the_provider_says_that_they_are_too_long(provider, server):
    model = Windowed(server, 1500, provider)

    async def talk(agent, customer):
        chat = agent.chat(context={"customer": customer})
        for _ in range(25):
            assert (await chat.send(f"FACT{customer} {FILLER}")).ok

    async with agent_on(server, provider, network={"retries": 0}) as agent:
        await asyncio.gather(talk(agent, "ann"), talk(agent, "bob"))
    assert model.refused
    assert model.summarised
    for body in server.bodies:
        assert len(set(re.findall(r"FACT\w+", json.dumps(body)))) == 1
        assert all(one["role"] != other["role"] for one, other in pairwise(messages_in(body)))


@pytest.mark.parametrize("provider", DIALECTS)
async def test_a_long_run_keeps_its_task_and_its_calls_stay_paired(provider, server):
    model = Windowed(server, 2000, provider, taking_notes(30))
    result = await agent_on(server, provider, tools=[note], max_turns=40, context_window=2000).run("The task.")
    assert (result.output, result.turns, bool(model.summarised), model.refused) == ("Done.", 31, True, [])
    for body in model.answered[1:]:
        assert "The task." in json.dumps(messages_in(body)[0])
        assert [it[0] for it in results_in(body)] == [it[0] for it in calls_in(body)] != []
    assert not any(body.get("tools") for body in model.summarised)


async def test_results_are_cleared_before_the_window_is_full_and_before_any_summary(server):
    def fetch() -> str:
        return FILLER * 10

    turns = iter([{"calls": [(f"id{number}", "fetch", {})]} for number in range(12)] + [{"text": "Done."}])
    model = Windowed(server, 5000, answer=lambda body: next(turns))
    result = await agent_on(server, tools=[fetch], max_turns=20, context_window=5000).run("Go.")
    assert (result.output, model.refused, model.summarised) == ("Done.", [], [])
    assert 1 <= sum(isinstance(event, ContextShrunk) for event in result.events) <= 3
    assert all(results_in(body)[-1][1] == fetch() for body in model.answered[1:])


async def test_a_listed_models_window_needs_no_setting(server):
    model = Windowed(server, 8192, "openai")
    assert (await agent_on(server, "openai/gpt-4").chat(exchanges(60)).send("Go on.")).ok
    assert (bool(model.summarised), model.refused) == (True, [])


@pytest.mark.parametrize("binds", [True, False], ids=["bound to its prefix", "required before a call"])
async def test_signed_thinking_stays_valid(binds, server):
    model, prefixes = Windowed(server, 2500, "anthropic", taking_notes(25, "Hm.")), {}

    def check(body):
        plain = json.loads(re.sub(r', "cache_control": \{[^}]*\}', "", json.dumps(body["messages"])))
        replies = [(at, it["content"]) for at, it in enumerate(plain) if it["role"] == "assistant"]
        if binds and any(it[0]["type"] == "thinking" and prefixes[it[1]["id"]] != plain[:at] for at, it in replies):
            return failure(400, "Invalid `signature` in `thinking` block. It is bound to a different conversation.")
        if not binds and replies and replies[-1][1][0]["type"] != "thinking":
            return failure(400, "Expected `thinking`, but found `tool_use`.")
        prefixes[f"id{len(model.answered)}"] = plain
        return model(body)

    server.play(check)
    agent = agent_on(server, "anthropic", tools=[note], max_turns=30, context_window=2500, network={"retries": 0})
    assert ((await agent.run("Go.")).output, bool(model.summarised)) == ("Done.", True)
    assert any("signature" in item for item in objects(model.answered[-3:]))


@pytest.mark.parametrize("window", [None, 2000])
async def test_a_history_of_many_windows_is_summarised_in_pieces(window, server):
    model = Windowed(server, 2000)
    assert (await agent_on(server, context_window=window).chat(exchanges(70)).send("Go on.")).ok
    assert set(re.findall(r"FACT\w+", json.dumps(model.answered[-1]))) == {f"FACT{number}" for number in range(70)}


@pytest.mark.parametrize(
    "summary",
    [
        failure(400),
        TOO_LONG,
        says(CHAT, ""),
        says(CHAT, "SUMM", cut_off=True),
        says(CHAT, FILLER * 100),
        says(CHAT, calls=[("a", "note", {})]),
    ],
    ids=["error", "overflow", "empty", "cut off", "too long", "a call"],
)
async def test_a_chat_goes_on_whatever_becomes_of_its_summary(summary, server):
    Windowed(server, 1500, summary=summary)
    async with agent_on(server, context_window=1500, network={"retries": 0}) as agent:
        chat = agent.chat()
        assert all([(await chat.send(FILLER)).ok for _ in range(25)])


async def test_an_outage_before_the_window_is_full_costs_no_history(server):
    server.play(failure(500))
    chat = agent_on(server, context_window=3000, network={"retries": 0}).chat(exchanges(20))
    with pytest.raises(ProviderError):
        await chat.send("Go on.")
    assert (asks_for_summary(server.bodies[0]), len(chat.history)) == (True, 40)


@pytest.mark.parametrize("window", [None, 2000])
async def test_a_prompt_that_can_never_fit_costs_no_history(window, server):
    model = Windowed(server, 2000)
    before = (chat := agent_on(server, context_window=window).chat(exchanges(10))).history
    with pytest.raises(ProviderError, match="does not fit this model"):
        await chat.send(FILLER * 100)
    assert (chat.history, bool(window and model.summarised)) == (before, False)
    assert (await chat.send("Short.")).ok


async def test_summaries_are_paid_for_within_a_ceiling_that_barely_covers_a_full_window(server):
    model = Windowed(server, 6000)
    settings = {"price": {"input": 1, "output": 1}, "max_tokens": 100, "limits": {"max_cost_usd": 0.011}}
    async with agent_on(server, context_window=6000, **settings) as agent:
        chat = agent.chat()
        results = [await chat.send("Go on.") for _ in range(130)]
    assert {result.status for result in results} == {"natural_completion"}
    assert max(result.cost_usd for result in results) <= 0.011
    billed = sum(len(json.dumps(body)) // 4 + (20 if asks_for_summary(body) else 60) for body in server.bodies)
    assert (sum(result.cost_usd for result in results), bool(model.summarised)) == (pytest.approx(billed / 1e6), True)


async def test_with_no_money_for_a_summary_nothing_is_sent_and_nothing_is_lost(server):
    agent = agent_on(server, context_window=2000, price={"input": 1, "output": 1}, limits={"max_cost_usd": 0.0001})
    result = await (chat := agent.chat(exchanges(20))).send("Go on.")
    assert (result.status, server.bodies, len(chat.history)) == ("cost_limit_reached", [], 40)


async def test_a_rejected_answer_reaches_neither_the_summary_nor_the_history(server):
    notes, rejected = taking_notes(15), iter([{"text": "FACTrejected"}])
    model = Windowed(server, 2000, answer=lambda body: next(rejected, None) or notes(body))
    check = [lambda text: "FACT" not in text]
    chat = agent_on(server, tools=[note], guardrails=check, max_turns=20, context_window=2000).chat()
    assert ((await chat.send("Go.")).output, bool(model.summarised)) == ("Done.", True)
    assert "FACTrejected" not in json.dumps([model.summarised, chat.history])


async def test_a_call_whose_outcome_is_unknown_is_not_repeated_after_a_summary_even_by_another_chat():
    paid = []

    def pay(amount: int) -> str:
        paid.append(amount)
        raise TimeoutError

    again = [Mock.call("pay", amount=5), "Unsure."]
    agent = Agent(mock := Mock([*again, *[FILLER] * 20, *again]), tools=[pay], context_window=1000)
    chat = agent.chat()
    for _ in range(21):
        await chat.send("Go on.")
    assert "tool" not in {message["role"] for message in chat.history}
    for one in (agent.chat(json.loads(json.dumps(chat.history))), chat):
        assert (await one.send("Pay.")).output == "Unsure."
    assert (paid, 'pay {"amount":5}' in mock.requests[-1].messages[1].text) == ([5], True)


async def test_a_mock_keeps_its_place_in_a_chat_that_is_reopened_for_each_send(sqlite_file):
    script = [f"{number} {FILLER}" for number in range(40)]
    async with Agent(Mock(script), context_window=1000, journal=sqlite_file) as agent:
        results = [await (await agent.open_chat("c")).send("Next.") for _ in script]
    assert [result.output for result in results] == script
    assert sum(any(map(is_summary, result.events)) for result in results) > 2


async def test_a_summary_is_not_streamed_as_the_answer_and_hooks_see_its_request(server):
    class Censor(Hooks):
        def before_request(self, run, request):
            request.messages = [Message(it.role, (Text(it.text.replace("FACT", "")),)) for it in request.messages]

    Windowed(server, 2000)
    chat = agent_on(server, context_window=2000, hooks=Censor()).chat(exchanges(14))
    events = [event async for event in chat.stream("Go on.")]
    assert "".join(event.text for event in events if isinstance(event, TextDelta)) == FILLER
    assert (any(map(is_summary, events)), "FACT" in json.dumps(server.bodies)) == (True, False)


@pytest.mark.parametrize("replies", [1, 2, 3, 4])
async def test_a_resume_pays_for_no_piece_of_a_summary_twice(replies, server, journal):
    class Stop(Hooks):
        def after_response(self, run, response):
            if len(model.summarised) == replies:
                raise RuntimeError

    model, settings = Windowed(server, 2000), {"context_window": 2000, "journal": journal}
    with pytest.raises(RuntimeError):
        await agent_on(server, hooks=Stop(), **settings).chat(exchanges(50)).send("Go on.", run_id="r")
    assert (await agent_on(server, **settings).resume("r")).ok
    assert len({json.dumps(body) for body in model.summarised}) == len(model.summarised) >= 4


@pytest.mark.parametrize("window", [None, 2000])
async def test_every_send_of_a_compacted_chat_replays(window, server, sqlite_file, tmp_path):
    def fetch() -> str:
        return FILLER * 4

    def answer(body):
        return {"text": FILLER} if body["messages"][-1]["role"] == "tool" else {"calls": [("a", "fetch", {})]}

    Windowed(server, 2000, answer=answer)
    async with agent_on(server, tools=[fetch], context_window=window, journal=sqlite_file) as agent:
        chat = agent.chat()
        results = [await chat.send("Go on.") for _ in range(16)]
        assert {ContextShrunk, ContextSummarised} <= {type(event) for result in results for event in result.events}
        server.play(failure(500))
        for result in results:
            await agent.journal.export(result.run_id, tmp_path / "run.json")
            replayed = await agent.replay(tmp_path / "run.json")
            assert (replayed.messages, replayed.usage) == (result.messages, result.usage)
    assert server.bodies == []


async def test_roles_alternate_after_a_send_that_failed_just_after_its_summary():
    chat = Agent(
        mock := Mock(
            [Mock.call("note", text=FILLER * 50), Mock.error(400, "prompt is too long"), Mock.error(401), "Hi."]
        ),
        tools=[note],
    ).chat()
    with pytest.raises(ProviderError):
        await chat.send("Go.")
    assert (await chat.send("Again.")).ok
    assert [message.role for message in mock.requests[-1].messages] == ["user", "assistant", "user"]


async def test_a_chat_does_not_outgrow_its_ceiling(server):
    model = Windowed(server, 10**9, answer=lambda body: {"text": FILLER * 8})
    chat = agent_on(server, price={"input": 3, "output": 15}, limits={"max_cost_usd": 0.08}, max_tokens=500).chat()
    results = [await chat.send(f"FACT{number}") for number in range(90)]
    assert {result.status for result in results} == {"natural_completion"}
    assert (max(result.cost_usd for result in results) <= 0.08, "FACT0 " in json.dumps(model.answered[-1])) == (
        True,
        True,
    )


async def test_a_summary_is_written_by_the_fallback_of_a_model_that_is_down(server):
    model = Windowed(server, 2000)
    server.play(lambda body: model(body) if body["model"] == "spare" or not is_down else failure(503, retry_after=0))
    fallback = {"model": f"{CHAT}/spare", "context_window": 2000}
    chat, is_down = agent_on(server, context_window=2000, fallbacks=[fallback]).chat(), False
    for number in range(40):
        is_down = number > 5
        assert (await chat.send(f"FACT{number}")).ok
    assert "SUMMARY FACT0" in json.dumps(model.answered[-1])


async def test_an_outage_fails_the_send_and_does_not_replace_the_history_with_an_excerpt(server):
    model = Windowed(server, 2000)
    chat = agent_on(server, context_window=2000, network={"retries": 0}).chat()
    for number in range(12):
        await chat.send(f"FACT{number}")
    before = chat.history
    server.play(failure(503))
    with pytest.raises(ProviderError):
        await chat.send(FILLER * 20)
    server.play(model)
    assert chat.history == before


async def test_summaries_and_judges_keep_the_extras_but_not_what_shapes_the_answer(server):
    model = Windowed(server, 2000, answer=lambda body: {"text": f"PASS {FILLER}"})
    extras = {"provider": {"zdr": True}, "guided_choice": ["yes", "no"]}
    settings = {"extra_body": extras, "stop_sequences": ["END"], "guardrails": [Judge("It is polite.")]}
    chat = agent_on(server, context_window=2000, **settings).chat()
    while not model.summarised:
        await chat.send("Go on.")
    for body in (model.summarised[0], model.answered[1]):
        assert (body["provider"], body.keys() & {"stop", "guided_choice"}) == ({"zdr": True}, set())


async def test_a_chat_whose_sends_make_several_requests_does_not_outgrow_its_ceiling(server, add):
    def answer(body):
        is_done = sum(message["role"] == "tool" for message in body["messages"][-5:]) == 3
        return {"text": FILLER * 4} if is_done else {"calls": [(f"c{len(model.answered)}", "add", {"a": 1, "b": 2})]}

    model = Windowed(server, 10**9, answer=answer)
    settings = {"price": {"input": 3, "output": 15}, "limits": {"max_cost_usd": 0.1}, "max_tokens": 300}
    chat = agent_on(server, tools=[add], **settings).chat()
    assert {(await chat.send("Go on.")).status for _ in range(30)} == {"natural_completion"}
