"""A user's own `Model`, in each way that an agent can be run."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from checkrein import (
    Agent,
    Judge,
    Mock,
    Model,
    ProviderError,
    RequestRetried,
    SetupError,
    TextDelta,
    ThinkingDelta,
    Usage,
    tool,
)

PRICE = {"input": 1, "output": 10}


class Adder(Model):
    """Calls `add` if it has that tool, and then repeats the last message."""

    name = "acme/adder"

    def __init__(self):
        self.requests = []

    async def respond(self, request, reply):
        self.requests.append(request)
        last = request.messages[-1]
        if last.role == "user" and any(it.name == "add" for it in request.tools):
            reply.add_call("add", {"a": 1, "b": 2})
        else:
            reply.add_thinking("Hm.")
            reply.add_text("It is ")
            reply.add_text(last.text)
        reply.report(Usage(100, 10))


def model(respond):
    return type("Mine", (Model,), {"respond": staticmethod(respond)})()


async def test_it_calls_tools_and_its_usage_is_priced(add):
    result = await Agent(mine := Adder(), tools=[add], system="Add.", temperature=0.5, price=PRICE).run("Go.")
    assert (result.output, result.usage, result.cost_usd) == ("It is 3", Usage(200, 20), pytest.approx(0.0004))
    assert (mine.requests[0].system, mine.requests[0].settings.temperature) == ("Add.", 0.5)


async def test_its_pieces_are_streamed():
    async with Agent(Adder()).stream("late") as events:
        deltas = [it async for it in events if isinstance(it, TextDelta | ThinkingDelta)]
    assert deltas == [ThinkingDelta("Hm."), TextDelta("It is "), TextDelta("late")]


async def test_in_a_chat_it_is_given_the_conversation():
    chat = Agent(mine := Adder()).chat()
    await chat.send("one")
    await chat.send("two")
    assert [it.text for it in mine.requests[1].messages] == ["one", "It is one", "two"]


async def test_its_run_pauses_resumes_and_replays_with_no_request_repeated(add, sqlite_file, tmp_path):
    agent = Agent(mine := Adder(), tools=[tool(add, ask=True)], journal=sqlite_file)
    assert (await agent.run("Go.", run_id="r")).status == "paused"
    await agent.approve("r")
    assert (await agent.resume("r")).output == "It is 3"
    await agent.journal.export("r", tmp_path / "run.json")
    assert (await agent.replay(tmp_path / "run.json")).output == "It is 3"
    assert (len(mine.requests), add.calls) == (2, [(1, 2)])


async def test_it_serves_a_sub_agent_and_a_judge():
    child = Agent(Adder(), name="child", guardrails=[Judge("Polite?", pass_pattern="^It is")])
    result = await Agent(Mock([Mock.call("child", prompt="late"), lambda it: it.messages[-1].text]), tools=[child]).run(
        "Go."
    )
    assert '"result":"It is late"' in result.output
    assert result.usage.input_tokens > 200


async def test_a_ceiling_needs_a_price_and_then_caps_its_output():
    with pytest.raises(SetupError, match="price="):
        Agent(Adder(), limits={"max_cost_usd": 0.01})
    agent = Agent(mine := Adder(), price=PRICE, limits={"max_cost_usd": 0.01})
    assert (await agent.replace(limits={"max_cost_usd": 0.0001}).run("Go.")).status == "cost_limit_reached"
    assert (await agent.run("Go.")).ok
    assert [it.max_tokens < 1000 for it in mine.requests] == [True]


async def test_under_a_ceiling_a_model_that_reports_no_usage_is_charged_the_most_it_could_cost(add):
    async def respond(request, reply):
        reply.add_call("add", {"a": 1, "b": 2})

    result = await Agent(model(respond), tools=[add], price=PRICE, limits={"max_cost_usd": 0.01}).run("Go.")
    assert (result.status, result.turns, result.cost_usd) == ("cost_limit_reached", 1, None)


async def test_a_transient_error_is_retried_and_its_fragment_is_dropped():
    failures = [ProviderError("Busy.", kind="transient", retry_after=0)] * 2

    async def respond(request, reply):
        reply.add_text("Hello")
        if failures:
            raise failures.pop()

    result = await Agent(model(respond)).run("Go.")
    assert (result.output, sum(isinstance(it, RequestRetried) for it in result.events)) == ("Hello", 2)


@pytest.mark.parametrize("kind", [ProviderError, KeyError])
async def test_any_other_error_reaches_the_caller_at_once_and_the_run_can_be_resumed(kind, sqlite_file):
    failures = [kind("Broken.")]

    async def respond(request, reply):
        if failures:
            raise failures.pop()
        reply.add_text("Hello")

    agent = Agent(model(respond), journal=sqlite_file)
    with pytest.raises(kind, match="Broken"):
        await agent.run("Go.", run_id="r")
    assert (await agent.resume("r")).output == "Hello"


async def test_overlapping_runs_share_one_connection_and_each_request_knows_its_own_run():
    both, seen = asyncio.Barrier(2), []

    class Pooled(Model):
        @asynccontextmanager
        async def connect(self):
            seen.append("open")
            yield self
            seen.append("close")

        async def respond(self, request, reply):
            await both.wait()
            reply.add_text(f"{request.run.context['customer']} {request.run.deps}")

    agent = Agent(Pooled())
    results = await asyncio.gather(*(agent.run("Go.", context={"customer": n}, deps=f"key-{n}") for n in (7, 8)))
    assert ([it.output for it in results], seen) == (["7 key-7", "8 key-8"], ["open", "close"])


async def test_a_reply_that_was_cut_off_is_no_answer_and_an_unknown_finish_is_refused():
    async def respond(request, reply):
        reply.add_text("Half an ans")
        reply.finish = request.messages[-1].text

    agent = Agent(model(respond))
    assert (await agent.run("length")).status == "truncated"
    with pytest.raises(SetupError, match="not 'max_tokens'"):
        await agent.run("max_tokens")


async def test_a_model_that_is_written_wrongly_is_refused():
    with pytest.raises(SetupError, match="async def"):
        Agent(model(lambda request, reply: reply.add_text("Hello")))
    with pytest.raises(SetupError, match="needs a `respond` method"):
        await Agent(Model()).run("Go.")
    with pytest.raises(SetupError, match="Give them to Adder"):
        Agent(Adder(), api_key="a-key-of-some-length")


async def test_a_model_that_hangs_meets_the_total_timeout():
    async def respond(request, reply):
        await asyncio.Event().wait()

    with pytest.raises(ProviderError, match="total_timeout"):
        await Agent(model(respond), network={"total_timeout": 0.01}).run("Go.")


async def test_an_answer_that_is_returned_is_refused_with_the_fix():
    async def respond(request, reply):
        return "Hello"

    with pytest.raises(SetupError, match="add_text"):
        await Agent(model(respond)).run("Go.")
