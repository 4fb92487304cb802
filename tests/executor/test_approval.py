"""Calls that wait for a person."""

import asyncio

import pytest

from checkrein import MCP, Agent, Mock, SetupError, tool
from tests.support.calling import make_calls

ADD = Mock.call("add", a=1, b=2)


@pytest.mark.parametrize(
    ("decide", "runs", "words"),
    [
        (lambda _: True, True, "3"),
        (lambda _: asyncio.sleep(0, True), True, "3"),
        (lambda _: False, False, "did not approve"),
        (lambda _: None, False, "did not approve"),
        (lambda _: "no, ask tomorrow", False, "ask tomorrow"),
        (lambda _: 1 / 0, False, "ZeroDivisionError"),
    ],
)
async def test_only_true_approves(decide, runs, words, add):
    (result,) = await make_calls([tool(add, ask=True)], ADD, on_approval=decide)
    assert (add.calls, words in result.text) == ([(1, 2)] * runs, True)


async def test_the_person_sees_each_valid_call_with_the_arguments_that_will_run(add):
    seen = []

    async def approve(request):
        seen.append((request.name, dict(request.arguments)))
        request.arguments["a"] = 1000
        await asyncio.sleep(0.05)  # longer than the call's own deadline
        return request.arguments["b"] == 2

    async def pay(a: int, b: int) -> int:
        return add(a, b)

    calls = [Mock.call("pay", a=1, b=2), Mock.call("pay", a=1), Mock.call("pay", a=3, b=4), ADD]
    await make_calls([tool(pay, timeout=0.02), add], calls, ask=["pay"], on_approval=approve)
    assert (seen, add.calls) == ([("pay", {"a": 1, "b": 2}), ("pay", {"a": 3, "b": 4})], [(1, 2), (1, 2)])


@pytest.mark.parametrize(
    "options", [{"allow": ["echo"], "ask": ["fail"]}, {"allow": "*", "ask": "fail"}, {"allow": "echo", "ask": "*"}]
)
async def test_a_denied_mcp_call_never_reaches_the_server(options, scripted):
    mcp = scripted()
    await make_calls([MCP(mcp.command, **options)], [Mock.call("fail"), Mock.call("echo")], on_approval=lambda _: False)
    assert mcp.logged("call") == ["echo"]


@pytest.mark.parametrize("settings", [{"tools": [], "ask": ["write"]}, {"tools": [tool("write", ask=True)]}])
async def test_a_built_in_can_ask(settings, tmp_path):
    call = Mock.call("write", file_path="a", content="")
    (result,) = await make_calls(settings.pop("tools"), call, root=tmp_path, on_approval=lambda _: False, **settings)
    assert ("did not approve" in result.text, list(tmp_path.iterdir())) == (True, [])


async def test_a_person_can_allow_the_repeat_of_a_call_whose_outcome_is_unknown():
    reasons = []

    async def charge(amount: float) -> None:
        await asyncio.Event().wait()

    calls = [Mock.call("charge", amount=5), Mock.call("charge", amount=5.0)]
    results = await make_calls(
        [tool(charge, timeout=0.01)], *calls, on_approval=lambda it: not reasons.append(it.reason)
    )
    assert [result.outcome for result in results] == ["unknown", "unknown"]
    assert reasons == ["The same call was made before, and may have taken effect."]


@pytest.mark.parametrize(
    "tools", [[tool(lambda: 1, ask=True)], [MCP(["x"], ask="*")], ["prompt"], [Agent("mock", ask=["write"])]]
)
async def test_asking_with_nobody_to_ask_is_refused_before_the_model_is_called(tools):
    mock = Mock([])
    with pytest.raises(SetupError, match="nobody"):
        await Agent(mock, tools=tools).run("Go.")
    assert mock.requests == []


def test_a_misspelt_name_in_ask_is_refused(add):
    with pytest.raises(SetupError, match="Did you mean 'add'"):
        Agent("mock", tools=[add], ask=["ad"])
