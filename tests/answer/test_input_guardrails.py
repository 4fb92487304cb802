"""Input guardrails: what a rejected prompt never reaches, and how a person overrules one."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest

from checkrein import Agent, Check, GuardrailFailed, Judge, Length, Mock, Regex, RunContext, Toolset, tool
from tests.support.wire import agent_on

NO_CARDS = Regex(r"\d{16}", negate=True, id="cards")
CARD = "My card is 4111111111111111."
ASK_ABOUT_CARDS = Regex(r"\d{16}", negate=True, on_failure="escalate")


class Watched(Toolset):
    opened = 0

    @asynccontextmanager
    async def open(self, run):
        self.opened += 1
        yield []


async def test_a_rejected_prompt_opens_nothing_and_asks_no_model_or_judge(server):
    agent = agent_on(server, tools=[toolset := Watched()], input_guardrails=[Judge("On topic?"), NO_CARDS])
    result = await agent.run(CARD)
    assert (result.status, result.guardrails_passed, result.messages) == ("failed", False, [])
    assert result.reason.startswith("The prompt did not pass its guardrails. cards: The prompt must not match")
    assert [(it.subject, it.on_failure) for it in result.events if isinstance(it, GuardrailFailed)] == [
        ("prompt", "fail")
    ]
    assert (server.bodies, toolset.opened) == ([], 0)


@pytest.mark.parametrize(("verdict", "requests"), [("PASS", 3), ("FAIL: off topic.", 1)])
async def test_each_judge_reads_its_own_subject(verdict, requests):
    mock = Mock([verdict, "It shipped.", "PASS"])
    result = await Agent(mock, input_guardrails=Judge("On topic?"), guardrails=Judge("Polite?")).run("My order?")
    assert (result.ok, len(mock.requests)) == (verdict == "PASS", requests)
    assert "On topic?" in mock.requests[0].system
    assert mock.requests[0].messages[0].text.startswith("<prompt-")
    assert all("Polite?" in request.system for request in mock.requests[2:])


async def test_a_judge_that_the_ceiling_cannot_pay_for_is_not_asked():
    mock, price = Mock(["PASS", "Hi."]), {"input": 1000, "output": 1000}
    result = await Agent(mock, input_guardrails=Judge("Fine?"), price=price, limits={"max_cost_usd": 0.01}).run("Hi")
    assert (result.status, result.messages, mock.requests) == ("cost_limit_reached", [], [])
    assert "The prompt could not be judged" in result.reason


async def test_overlapping_customers_are_each_checked_by_their_own_context():
    async def within_plan(prompt: str, run: RunContext):
        await asyncio.sleep(0)
        return len(prompt) <= run.deps[run.context["plan"]] or "Too long for your plan."

    agent = Agent("mock", input_guardrails=[within_plan], deps={"free": 3, "pro": 100})
    results = await asyncio.gather(*(agent.run("Hello", context={"plan": plan}) for plan in ["free", "pro"] * 3))
    assert [result.ok for result in results] == [False, True] * 3


@pytest.mark.parametrize("saved", [False, True])
async def test_a_rejected_prompt_stays_out_of_a_chat(saved, tmp_path):
    mock = Mock(["One.", "Two."])
    agent = Agent(mock, input_guardrails=[NO_CARDS], journal=tmp_path / "runs.db" if saved else None)
    chat = agent.chat()
    await chat.send("First")
    rejected = await chat.send(CARD)
    assert len(rejected.messages) == 2
    chat = await agent.open_chat(chat.id) if saved else chat
    assert "4111" not in json.dumps(chat.history)
    await chat.send("Second")
    assert [message.text for message in mock.requests[-1].messages] == ["First", "One.", "Second"]


async def test_a_prompt_that_has_passed_is_not_checked_on_a_resume(tmp_path):
    checked = []
    script = ["PASS", Mock.call("pay"), "Paid."]

    def build():
        pay = tool(lambda: "ok", name="pay", ask=True)
        rules = [lambda prompt: checked.append(prompt), Judge("Fine?")]
        return Agent(Mock(script), tools=[pay], input_guardrails=rules, journal=tmp_path / "runs.db")

    assert (await build().run("Pay.", run_id="r")).status == "paused"
    await build().approve("r")
    assert ((await build().resume("r")).output, checked) == ("Paid.", ["Pay."])


async def test_an_escalated_prompt_waits_and_once_approved_still_meets_the_judge(tmp_path):
    def build():
        rules = [ASK_ABOUT_CARDS, Judge("Fine?")]
        return Agent(Mock(["PASS", "Noted."]), input_guardrails=rules, journal=tmp_path / "runs.db")

    paused = await build().run(CARD, run_id="r")
    assert [(wait.kind, wait.arguments) for wait in paused.waiting_for] == [("prompt", {"prompt": CARD})]
    again = await build().resume("r")
    assert (again.status, again.usage.total_tokens) == ("paused", 0)
    assert sum(isinstance(event, GuardrailFailed) for event in again.events) == 1
    await build().approve("r")
    result = await build().resume("r")
    assert (result.output, result.guardrails_passed) == ("Noted.", True)
    await build().journal.export("r", tmp_path / "run.json")
    assert (await build().replay(tmp_path / "run.json")).output == "Noted."


async def test_a_denied_prompt_fails_and_with_no_journal_it_is_escalated(tmp_path):
    agent = Agent(mock := Mock([]), input_guardrails=ASK_ABOUT_CARDS, journal=tmp_path / "runs.db")
    await agent.run(CARD, run_id="r")
    await agent.deny("r", reason="No cards.")
    result = await agent.resume("r")
    assert (result.status, result.reason) == ("failed", "A person rejected the prompt. No cards.")
    assert (await agent.replace(journal=None).run(CARD)).status == "escalated"
    assert mock.requests == []


async def test_a_sub_agent_checks_the_prompt_that_its_parent_wrote(tmp_path):
    below = Mock(["Done."])
    clerk = Agent(below, name="clerk", input_guardrails=[Length(max_words=9), ASK_ABOUT_CARDS])
    above = Mock([Mock.call("clerk", prompt="word " * 10), Mock.call("clerk", prompt=CARD), "Over."])
    agent = Agent(above, tools=[clerk], journal=tmp_path / "runs.db")
    paused = await agent.run("Go.", run_id="r")
    assert "The prompt has 10 words" in above.requests[1].messages[-1].text
    assert ([wait.call for wait in paused.waiting_for], below.requests) == (["call_2/prompt_checks"], [])
    await agent.approve("r")
    assert ((await agent.resume("r")).output, len(below.requests)) == ("Over.", 1)


async def test_a_check_that_breaks_rejects_the_prompt():
    result = await Agent("mock", input_guardrails=Check(lambda prompt: 1 / 0)).run("Hi")
    assert (result.status, result.turns) == ("failed", 0)


async def test_an_agent_file_takes_input_guardrails(tmp_path):
    (file := tmp_path / "agent.yaml").write_text("model: mock\ninput_guardrails: [{type: length, max_words: 1}]")
    assert [(await Agent.from_file(file).run(prompt)).ok for prompt in ("One", "One two")] == [True, False]
