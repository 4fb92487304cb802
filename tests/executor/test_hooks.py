"""A user's hooks: what they see and change, and the checks that they cannot skip."""

import asyncio
import dataclasses

import pytest

from checkrein import Agent, Hooks, Message, Mock, ReplayMismatch, SetupError, Text, TextDelta, ToolError, tool
from tests.support.calling import finished, make_calls
from tests.support.journals import everything_in
from tests.support.wire import agent_on, results_in, says

ADD = Mock.call("add", a=1, b=2)


def hooks(**methods):
    return type("Mine", (Hooks,), {name: staticmethod(method) for name, method in methods.items()})()


def noting(seen):
    def note(name):
        return lambda run, *_: seen.append((name, run.run_id))

    return hooks(**{name: note(name) for name in vars(Hooks) if not name.startswith("_")})


ONE_CALL = [
    *("before_run", "before_request", "after_response", "before_call", "after_call"),
    *("before_request", "after_response", "after_run"),
]


async def test_hooks_are_called_in_the_same_order_in_a_run_a_stream_and_a_chat(add):
    agent = Agent(Mock([ADD, "It is 3."]), tools=[add], hooks=noting(seen := []))
    await agent.run("Go.", run_id="run")
    async with agent.stream("Go.", run_id="stream") as events:
        assert "".join([it.text async for it in events if isinstance(it, TextDelta)]) == "It is 3."
    await agent.chat().send("Go.", run_id="send")
    assert seen == [(name, run_id) for run_id in ("run", "stream", "send") for name in ONE_CALL]


async def test_a_changed_request_reaches_the_provider_and_does_not_build_up(server, add):
    def sign(run, request):
        request.system = f"{request.system} You help {run.context['name']}."

    server.play(says("anthropic", calls=[("a", "add", {"a": 1, "b": 2})]), says("anthropic", "3."))
    changes = hooks(before_request=sign, after_call=lambda run, call, result: f"<{result}>")
    await agent_on(server, "anthropic", system="Hi.", tools=[add], hooks=changes).run("Go.", context={"name": "Ada"})
    assert [body["system"][0]["text"] for body in server.bodies] == ["Hi. You help Ada."] * 2
    assert results_in(server.bodies[1])[0][1] == "<3>"


@pytest.mark.parametrize(
    "change", [lambda run, call: call.arguments | {"b": 5}, lambda run, call: call.arguments.update(b=5)]
)
async def test_arguments_may_be_returned_or_changed_in_place_and_the_next_hook_sees_them(change, add):
    double = hooks(before_call=lambda run, call: call.arguments | {"a": call.arguments["b"] * 2})
    await make_calls([add], ADD, hooks=[hooks(before_call=change), double])
    assert add.calls == [(10, 5)]


async def test_changed_arguments_are_validated(add):
    (call,) = await make_calls([add], ADD, hooks=hooks(before_call=lambda run, call: {"a": "one", "b": 2}))
    assert (call.outcome, "not valid" in call.text, add.calls) == ("not_run", True, [])


async def test_a_person_approves_the_changed_arguments_and_no_hook_changes_them_afterwards(add, sqlite_file):
    def agent(b):
        change = hooks(before_call=lambda run, call: {"a": 1, "b": b})
        return Agent(Mock([ADD, "Done."]), tools=[tool(add, ask=True)], hooks=change, journal=sqlite_file)

    paused = await agent(50).run("Go.")
    assert (await agent(50).approve(paused.run_id)).arguments == {"a": 1, "b": 50}
    assert (await agent(5000).resume(paused.run_id)).ok
    assert add.calls == [(1, 50)]


async def test_what_a_hook_adds_to_a_request_counts_against_the_ceiling():
    def pad(run, request):
        request.system = "word " * run.context["words"]

    limited = {"price": {"input": 10, "output": 10}, "limits": {"max_cost_usd": 0.05}}
    agent = Agent(mock := Mock(["Done."]), hooks=hooks(before_request=pad), **limited)
    assert (await agent.run("Go.", context={"words": 10_000})).status == "cost_limit_reached"
    assert not mock.requests
    assert (await agent.run("Go.", context={"words": 10})).ok


async def test_a_hook_cannot_raise_the_output_cap_past_the_ceiling():
    greedy = hooks(before_request=lambda run, request: setattr(request, "max_tokens", 1_000_000))
    mock = Mock(["Done."])
    await Agent(mock, hooks=greedy, price={"input": 0, "output": 10}, limits={"max_cost_usd": 0.01}).run("Go.")
    assert mock.requests[0].max_tokens <= 1000


async def test_a_tool_that_a_hook_hides_from_one_customer_cannot_be_called_for_them(add):
    both = asyncio.Barrier(2)

    async def by_plan(run, request):
        await both.wait()
        request.tools = request.tools if run.context["pro"] else ()

    agent = Agent(Mock([ADD, "Done."]), tools=[add], hooks=hooks(before_request=by_plan))
    results = await asyncio.gather(*(agent.run("Go.", context={"pro": pro}) for pro in (True, False)))
    assert ([finished(it)[0].outcome for it in results], add.calls) == (["ok", "not_run"], [(1, 2)])


@pytest.mark.parametrize(("error", "told"), [(ToolError("Frozen."), "Frozen."), (KeyError("Elm"), "raised KeyError.")])
@pytest.mark.parametrize(("method", "made"), [("before_call", 0), ("after_call", 1)])
async def test_a_hook_that_raises_stops_the_call_or_withholds_its_result(method, made, error, told, add):
    def broken(*_):
        raise error

    (call,) = await make_calls([add], ADD, hooks=hooks(**{method: broken}))
    assert (call.text.endswith(told), "3" in call.text, len(add.calls)) == (True, False, made)


async def test_an_exception_before_the_run_reaches_the_caller_and_nothing_is_spent():
    def refuse(run, prompt):
        raise PermissionError(prompt.text)

    with pytest.raises(PermissionError, match="Go."):
        await Agent(mock := Mock(["Done."]), hooks=hooks(before_run=refuse)).run("Go.")
    assert not mock.requests


async def test_a_replaced_result_is_never_saved(sqlite_file):
    def card() -> str:
        return "4242-4242"

    masking = hooks(after_call=lambda run, call, result: "masked")
    await make_calls([card], Mock.call("card"), hooks=masking, journal=sqlite_file)
    assert (b"4242-4242" in everything_in(sqlite_file), b"masked" in everything_in(sqlite_file)) == (False, True)


async def test_a_hook_that_only_watches_cannot_rewrite_the_recorded_reply(add):
    meddle = hooks(after_response=lambda run, response: [it.arguments.update(b=9) for it in response.tool_calls])
    await make_calls([add], ADD, hooks=meddle)
    assert add.calls == [(1, 2)]


@pytest.mark.parametrize(
    "change",
    [
        lambda run, request: dataclasses.replace(request, tools=()),
        lambda run, request: setattr(request, "settings", request.settings.model_copy(update={"temperature": 1})),
    ],
)
async def test_a_change_to_a_request_that_would_be_ignored_is_refused(change):
    with pytest.raises(SetupError, match="before_request"):
        await Agent("mock", hooks=hooks(before_request=change)).run("Go.")


def test_a_misspelt_hook_is_refused():
    with pytest.raises(SetupError, match="Did you mean 'before_call'"):
        Agent("mock", hooks=hooks(before_calls=print))


async def test_a_run_with_hooks_replays_and_a_changed_hook_is_a_mismatch(add, sqlite_file, tmp_path):
    def saying(system):
        return hooks(
            before_request=lambda run, request: setattr(request, "system", system),
            before_call=lambda run, call: {"a": 2, "b": 2},
            after_call=lambda run, call, result: f"<{result}>",
        )

    agent = Agent(Mock([ADD, "Done."]), tools=[add], hooks=saying("Hi."), journal=sqlite_file)
    await agent.journal.export((await agent.run("Go.")).run_id, file := tmp_path / "run.json")
    assert ([it.text for it in finished(await agent.replay(file))], add.calls) == (["<4>"], [(2, 2)])
    with pytest.raises(ReplayMismatch, match="Bye."):
        await agent.replace(hooks=saying("Bye.")).replay(file)


async def test_a_sub_agent_has_its_own_hooks_and_a_spawned_copy_has_its_parents(add):
    child = Agent(Mock([ADD, "3."]), name="child", tools=[add], hooks=noting(below := []))
    script = [Mock.call("child", prompt="Add."), Mock.call("spawn_agent", prompt="Think."), "Thought.", "Done."]
    await Agent(Mock(script), tools=[child, "spawn_agent"], hooks=noting(above := [])).run("Go.", run_id="top")
    assert below == [(name, "top/call_1") for name in ONE_CALL]
    assert {run_id for _, run_id in above} == {"top", "top/call_2"}


async def test_a_hook_that_forbids_calls_is_obeyed_even_if_the_model_calls(add):
    forbid = hooks(before_request=lambda run, request: setattr(request, "tool_choice", "none"))
    (call,) = await make_calls([add], ADD, hooks=forbid)
    assert (call.outcome, add.calls) == ("not_run", [])


async def test_a_hook_may_add_a_message_and_one_that_is_not_made_of_parts_is_refused():
    def remind(run, request):
        request.messages = [*request.messages, run.deps]

    agent = Agent("mock", hooks=hooks(before_request=remind))
    assert (await agent.run("Go.", deps=Message("user", (Text("Hi."),)))).output == "Mock reply to: Hi."
    for wrong in (Message("user", "Hi."), {"role": "user", "content": "Hi."}):
        with pytest.raises(SetupError, match="made of parts"):
            await agent.run("Go.", deps=wrong)
