"""The state of a run is a fold over its events."""

import asyncio

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from checkrein import Agent, CheckreinError, Mock, MockCall, MockTurn, RunEnded
from checkrein.state.state import State
from checkrein.types.history import pair_calls

calls = st.sampled_from([Mock.call("echo", n=1), Mock.call("echo", n=0), Mock.call("nope"), MockCall("echo", "{")])
turns = st.builds(
    MockTurn,
    text=st.sampled_from(["", "Hi."]),
    calls=st.lists(calls, max_size=3),
    finish=st.sampled_from(["stop"] * 6 + ["length", "refusal"]),
    error=st.sampled_from([None] * 5 + [Mock.error(500), Mock.error(400, "tool_use_failed")]),
)


async def echo(n: int) -> float:
    for _ in range(n * 3):
        await asyncio.sleep(0)
    return 1 / n


def run(script):
    try:
        return Agent(Mock(script), tools=[echo], max_turns=4).run_sync("Go.")
    except CheckreinError as error:
        return error.result


def fold(events):
    state = State()
    for event in events:
        state.apply(msgspec.json.decode(event.to_json(), type=type(event)))
    return state


@given(st.lists(turns, max_size=6))
def test_folding_the_saved_events_gives_the_same_result(script):
    result = run(script)
    assert fold(result.events).result(result.output if result.ok else None) == result


@given(st.lists(turns, max_size=6))
def test_a_run_ended_after_any_event_has_a_result_for_every_call(script):
    events = run(script).events
    for count in range(1, len(events)):
        messages = fold([*events[:count], RunEnded("cancelled")]).closed_conversation().messages
        assert pair_calls(messages) == messages
