"""Streaming guardrails and partial output: what a reader sees before an answer is accepted."""

import asyncio
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from checkrein import (
    Agent,
    AnswerRejected,
    Check,
    Judge,
    Length,
    Mock,
    MockCall,
    MockTurn,
    Model,
    ModelResponded,
    PartialOutput,
    Regex,
    Schema,
    SetupError,
    TextDelta,
)
from checkrein._base.options import compile_pattern
from checkrein.answer import streaming
from checkrein.answer.streaming import PatternScanner
from tests.support.wire import DIALECTS, KEY, agent_on, chunk, fragment, says, sse

NO_CARDS = Regex(r"\d{4}( ?\d{4}){3}", negate=True, streaming=True)


class Typist(Model):
    """Writes each of its replies a few characters at a time, as text or as the arguments of a call."""

    name = "typist"

    def __init__(self, *replies, size=1, call=None):
        self.replies, self.size, self.call = replies, size, call

    async def respond(self, request, reply):
        text = self.replies[sum(message.role == "assistant" for message in request.messages)]
        draft = reply.open("call", name=self.call) if self.call else reply.open("text")
        for start in range(0, len(text), self.size):
            reply.write(draft, text[start : start + self.size])


async def seen(agent):
    """The text that a reader gets, with | where a reply is whole and ! where it is sent back."""
    marks = {ModelResponded: "|", AnswerRejected: "!"}
    return "".join([it.text if type(it) is TextDelta else marks.get(type(it), "") async for it in agent.stream("Go.")])


async def partials(agent):
    return [event.value async for event in agent.stream("Go.") if isinstance(event, PartialOutput)]


@pytest.mark.parametrize("size", [1, 3, 100])
async def test_text_flows_up_to_a_match_and_the_retry_follows(size):
    model = Typist("Card 4111 1111 1111 1111 is yours.", "Order 1042 costs 39", size=size)
    assert await seen(Agent(model, guardrails=NO_CARDS)) == "Card |!Order 1042 costs |39"


@pytest.mark.parametrize(
    ("rule", "shown"),
    [
        (Length(max_words=2, streaming=True), "one two |"),
        (Length(max_chars=5, streaming=True), "one t|"),
        (Regex(r"(?i)\bT\w+E\b", negate=True, streaming=True), "one two |"),
        (Regex(r"^two|four$", negate=True, streaming=True), "one two three |"),
        (Regex(r"two.*four", negate=True, streaming=True), "one |"),
    ],
)
@pytest.mark.parametrize("size", [1, 5])
async def test_a_reader_sees_only_what_comes_before_the_breach(rule, shown, size):
    assert await seen(Agent(Typist("one two three four", size=size), guardrails=rule, guardrail_retries=0)) == shown


async def test_one_guardrail_that_is_not_marked_holds_the_whole_answer():
    assert await seen(Agent(Typist("Hello there."), guardrails=[NO_CARDS, Length(min_words=1)])) == "|Hello there."


@pytest.mark.parametrize("provider", DIALECTS)
async def test_a_providers_text_streams_once_and_without_its_key(server, provider):
    server.play(says(provider, f"Use {KEY} for 12"))
    assert await seen(agent_on(server, provider, guardrails=NO_CARDS)) == "Use [redacted] for |12"


async def test_text_beside_a_call_is_checked_too_and_a_failed_attempt_keeps_its_end():
    script = [
        MockTurn("Trying 4111", error=Mock.error(500)),
        MockTurn("Seeking 1042", [MockCall("find")]),
        MockTurn("Found 4111111111111111", [MockCall("find")]),
        "Done.",
    ]

    def find() -> str:
        return "ok"

    assert await seen(Agent(Mock(script), tools=[find], guardrails=NO_CARDS)) == "Trying Seeking 1042|Found |Done.|"


@pytest.mark.parametrize(("second", "shown"), [("All is well.", "Hello.| All is well. Bye"), ("A SECRET.", "Hello.|")])
async def test_a_function_passes_whole_sentences_as_they_come(second, shown):
    first_is_out = asyncio.Event()

    class Waiting(Model):
        name = "waiting"

        async def respond(self, request, reply):
            reply.add_text(f"Hello. {second[:5]}")
            await first_is_out.wait()
            reply.add_text(f"{second[5:]} Bye")

    def listen(event):
        if isinstance(event, TextDelta):
            loop.call_soon_threadsafe(first_is_out.set)

    loop, rule = asyncio.get_running_loop(), Check(lambda text: "SECRET" not in text, streaming=True)
    assert await seen(Agent(Waiting(), guardrails=rule, guardrail_retries=0, on_event=listen)) == shown


async def test_a_function_reads_a_long_answer_a_bounded_number_of_times():
    read, answer = [], "It is so. " * 2000

    async def count(text):
        read.append(len(text))

    assert (await seen(Agent(Mock([answer]), guardrails=Check(count, streaming=True)))).replace("|", "") == answer
    assert 10 < len(read) < 100
    assert sum(read) < 12 * len(answer)


async def test_an_escalated_answer_is_shown_whole_once_a_person_approves(tmp_path):
    rule = Regex("refund", negate=True, streaming=True, on_failure="escalate")
    agent = Agent(Mock(["Your refund is due."]), guardrails=rule, journal=tmp_path / "runs.db")
    assert "".join([it.text async for it in agent.stream("Go.", run_id="r") if type(it) is TextDelta]) == "Your "
    await agent.approve("r")
    assert [it.text async for it in agent.resume_stream("r") if type(it) is TextDelta] == ["Your refund is due."]


@pytest.mark.parametrize(
    "build",
    [
        lambda: Regex("thanks", streaming=True),
        lambda: Length(min_words=2, streaming=True),
        lambda: Schema({}, streaming=True),
        lambda: Judge("Polite?", streaming=True),
        lambda: Check(bool, typed=True, streaming=True),
    ],
)
def test_the_mark_is_refused_where_only_the_whole_answer_can_tell(build):
    with pytest.raises(SetupError, match="streaming cannot be set, because"):
        build()


ATOMS = ["a", "b", " ", ".", "[ab]", "[^a]", "[]a]", "[[:alpha:]]", r"\w", r"\pL", r"\x61", r"\x{62}", r"\Qa.\E", "é"]
PATTERNS = st.recursive(
    st.sampled_from([*ATOMS, r"\b", r"\B", "^", "$", r"\z", "{", r"\141", r"\n"]),
    lambda inner: st.one_of(
        st.builds("{}{}".format, inner, inner),
        st.builds("({}|{})".format, inner, inner),
        st.builds("(?:{}){}".format, inner, st.sampled_from(["*", "+", "?", "+?", "{2}", "{1,3}", "{2,}"])),
        st.builds("(?{}:{})".format, st.sampled_from("ims"), inner),
    ),
    max_leaves=6,
)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(PATTERNS, st.lists(st.text("ab A.\n{é", min_size=1, max_size=3), max_size=8))
def test_a_pattern_passes_exactly_the_text_before_its_first_match(pattern, pieces):
    scanner, text = PatternScanner(pattern), "".join(pieces)
    for piece in pieces:
        scanner.feed(piece)
    scanner.end()
    match = compile_pattern(pattern).search(text)
    assert scanner.passed == (match.start() if match else len(text))


def test_a_match_that_stays_open_is_searched_a_bounded_number_of_times(monkeypatch):
    searched, real = [], streaming.unfinished_match("<.*>")

    class Counted:
        def search(self, text, start):
            searched.append(len(text))
            return real.search(text, start)

    monkeypatch.setattr(streaming, "unfinished_match", lambda _: Counted())
    scanner = PatternScanner("<.*>")
    for piece in ["<", *["word "] * 20_000]:
        scanner.feed(piece)
    assert sum(searched) < 6 * 100_000


class Refund(BaseModel):
    note: str
    amount: float


async def test_a_typed_answer_grows_and_no_number_is_shown_in_part(server):
    first, *rest = ['{"note": "It w', 'as 12", "amount": 3', "9.", "5}"]
    server.play(sse(fragment(first, "submit_result", id="c"), *map(fragment, rest), chunk("tool_calls"), "[DONE]"))
    assert await partials(agent_on(server, output=Refund)) == [
        {"note": "It w"},
        {"note": "It was 12"},
        {"note": "It was 12", "amount": 39.5},
    ]


@pytest.mark.parametrize("provider", DIALECTS)
async def test_every_dialect_ends_on_the_whole_value_and_other_calls_are_not_shown(server, provider):
    value = {"note": "Late.", "amount": 5}
    server.play(says(provider, calls=[("a", "find", {"x": 1})]), says(provider, calls=[("b", "submit_result", value)]))
    shown = await partials(agent_on(server, provider, output=Refund))
    assert shown[-1] == value
    assert not any("x" in one for one in shown)


@pytest.mark.parametrize(("text", "call"), [('{"result": ["a", "bc"]}', "submit_result"), ('["a", "bc"]', None)])
async def test_a_list_is_shown_without_its_envelope_whether_it_is_called_or_written(text, call):
    shown = await partials(Agent(Typist(text, call=call), output=list[str]))
    assert shown == [[""], ["a"], ["a", ""], ["a", "b"], ["a", "bc"]]


@pytest.mark.parametrize("spelling", ["hunter2-hunter2", r"hunter2\u002dhunter2"])
async def test_a_secret_is_not_shown_while_it_is_being_written(spelling):
    model = Typist(f'{{"note": "Use {spelling} now", "amount": 1}}', call="submit_result")
    shown = json.dumps(await partials(Agent(model, output=Refund, secrets=["hunter2-hunter2"], output_retries=0)))
    assert "hunt" not in shown
    assert "Use [redacted] now" in shown


@pytest.mark.parametrize(
    ("rule", "shown"),
    [(NO_CARDS, [["a"]]), (Length(max_words=99), []), (Check(lambda text: True, streaming=True), [])],
)
async def test_a_guardrail_holds_partial_output_unless_it_can_pass_each_value(rule, shown):
    model = Typist('["a", "4111 1111 1111 1111", "b"]')
    assert await partials(Agent(model, output=list[str], guardrails=rule, guardrail_retries=0)) == shown


async def test_the_partial_values_of_a_long_answer_add_up_to_a_fixed_multiple_of_it():
    text = json.dumps([f"item {number}" for number in range(5000)])
    shown = await partials(Agent(Typist(text, size=4), output=list[str]))
    assert shown[-1] == json.loads(text)
    assert sum(map(len, shown)) < 40 * 5000
