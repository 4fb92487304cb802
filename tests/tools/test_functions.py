"""Python functions as tools."""

import asyncio
import contextlib
import dataclasses
import datetime
import enum
import functools
import sqlite3
import sys
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, field_validator

from checkrein import Agent, Mock, SetupError, ToolError, tool


async def call(function, /, **arguments):
    """What the model is told."""
    agent = Agent("mock", tools=[function])
    (offered,) = await agent.offered_tools()
    mock = Mock([Mock.call(offered.name, **arguments), "Done."])
    await Agent(mock, tools=[function]).run("Go.")
    return mock.requests[1].messages[-1].tool_results[0]


class Colour(enum.Enum):
    RED = "red"


class Order(BaseModel):
    day: datetime.date

    @field_validator("day")
    @classmethod
    def on_a_weekday(cls, day):
        if day.weekday() > 4:
            raise ValueError("we are closed at weekends")
        return day


@dataclasses.dataclass
class Point:
    x: int


async def test_the_schema_comes_from_the_signature_and_the_description_from_the_docstring():
    def search(query: Annotated[str, Field(description="Words.")], order: Literal["new", "old"] = "new") -> Unseen:  # noqa: F821
        """Search the notes."""

    (offered,) = await Agent("mock", tools=[search]).offered_tools()
    assert (offered.name, offered.description) == ("search", "Search the notes.")
    assert offered.schema == {
        "type": "object",
        "additionalProperties": False,
        "required": ["query"],
        "properties": {
            "query": {"type": "string", "description": "Words."},
            "order": {"type": "string", "enum": ["new", "old"], "default": "new"},
        },
    }


async def test_arguments_arrive_as_the_types_that_the_function_names():
    got = []

    def take(order: Order, /, point: Point, schema: Colour, _id: tuple[int, int], *, n: int = Field(3, gt=0)):
        got.extend([order, point, schema, _id, n])

    await call(take, order={"day": "2027-01-04"}, point={"x": 1}, schema="red", _id=[1, 2])
    assert got == [Order(day=datetime.date(2027, 1, 4)), Point(1), Colour.RED, (1, 2), 3]


async def test_a_rule_that_only_a_validator_knows_goes_back_to_the_model():
    def book(order: Order):
        pytest.fail("it ran")

    result = await call(book, order={"day": "2027-01-02"})
    assert (result.outcome, "order.day: we are closed" in result.text) == ("not_run", True)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("é", "é"),
        (None, "null"),
        ({"p": Point(1), "on": datetime.date(2027, 1, 4)}, '{"p":{"x":1},"on":"2027-01-04"}'),
        (range(2), '"range(0, 2)"'),
        (b"\xff", r"b'\xff'"),
    ],
)
async def test_any_result_becomes_text(value, text):
    result = await call(lambda: value)
    assert (result.outcome, result.text) == ("ok", text)


def raises(error):
    def failing():
        raise error

    return failing


async def exits():
    sys.exit(3)


async def awaits_something_cancelled():
    future = asyncio.Future()
    future.cancel()
    await future


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (raises(KeyError("k")), "The tool raised KeyError."),
        (raises(ToolError("No such order.")), "No such order."),
        (raises(StopIteration()), "RuntimeError"),
        (raises(SystemExit(3)), "RuntimeError"),
        (exits, "SystemExit"),
        (awaits_something_cancelled, "cancelled from within"),
    ],
)
async def test_a_tool_that_raises_tells_the_model_and_the_run_goes_on(function, words):
    result = await call(function)
    assert result.outcome != "ok"
    assert words in result.text


async def test_a_tool_whose_own_request_timed_out_has_an_unknown_outcome():
    assert (await call(raises(TimeoutError("no reply")))).outcome == "unknown"


class Counter:
    def __init__(self, start):
        self.start = start

    @tool(name="count")
    def method(self, n: int) -> int:
        return self.start + n

    async def __call__(self, n: int) -> int:
        return self.start + n


def plus(start: int, n: int) -> int:
    return start + n


@pytest.mark.parametrize(
    "function", [Counter(10).method, Counter(10), functools.partial(plus, 10), functools.partial(plus, start=10)]
)
async def test_methods_callable_objects_and_partials_are_tools(function):
    assert (await call(function, n=1)).text == "11"
    assert (await call(function, n=1, start=0)).outcome == "not_run"


def test_a_decorated_function_is_still_a_function():
    assert tool(timeout=1)(plus)(1, 2) == 3


def takes_socket(connection: asyncio.Future): ...
def takes_anything(**values): ...
def yields():
    yield


@pytest.mark.parametrize(
    ("tools", "words"),
    [
        ([takes_socket], "takes_socket.*Future"),
        ([takes_anything], "values"),
        ([yields], "generator"),
        ([plus, plus], "Two tools"),
    ],
)
def test_a_function_that_cannot_be_a_tool_is_refused_at_once(tools, words):
    with pytest.raises(SetupError, match=words):
        Agent("mock", tools=tools)


@pytest.mark.parametrize(
    ("cause", "outcome"), [(ConnectionResetError(), "unknown"), (ConnectionRefusedError(), "error")]
)
async def test_a_lost_connection_is_recognised_behind_a_librarys_own_error(cause, outcome):
    wrapped = RuntimeError("request failed")
    wrapped.__context__ = cause
    assert (await call(raises(wrapped))).outcome == outcome


@pytest.mark.parametrize("wrap", ["partial", "tool of partial", "wraps"])
async def test_a_tool_keeps_its_options_when_it_is_wrapped(wrap):
    made, asked = [], []

    @tool(ask=True, name="pay")
    def refund(order: int, customer: str = "a") -> None:
        made.append(order)

    wrapped = {
        "partial": functools.partial(refund, customer="b"),
        "tool of partial": tool(functools.partial(refund, customer="b"), timeout=5),
        "wraps": functools.wraps(refund)(lambda **arguments: refund(**arguments)),
    }[wrap]
    await Agent(Mock([Mock.call("pay", order=1), "No."]), tools=[wrapped], on_approval=asked.append).run("Go.")
    assert (made, len(asked)) == ([], 1)


def logged(function):
    return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))


def orders(customer: int, status: str) -> str:
    """List orders."""
    return f"The {status} orders of {customer}."


@pytest.mark.parametrize(
    "bound",
    [
        logged(functools.partial(orders, customer=7)),
        logged(functools.partial(tool(orders), customer=7)),
        logged(tool(functools.partial(orders, customer=7))),
        functools.partial(tool(functools.partial(orders, customer=7))),
        functools.update_wrapper(functools.partial(orders, customer=7), orders),
        functools.update_wrapper(functools.partial(orders, 7), orders),
        logged(functools.partial(logged(orders), 7)),
    ],
)
async def test_what_a_partial_binds_is_not_the_models_however_it_is_wrapped(bound):
    mock = Mock([[Mock.call("orders", status="open", customer=8), Mock.call("orders", status="open")], "Done."])
    await Agent(mock, tools=[bound]).run("Go.")
    (offered,), (forged, fair) = mock.requests[0].tools, mock.requests[1].messages[-1].tool_results
    assert (offered.description, list(offered.schema["properties"])) == ("List orders.", ["status"])
    assert (forged.outcome, fair.text) == ("not_run", "The open orders of 7.")


async def test_a_databases_rows_reach_the_model_as_data():
    def rows() -> list:
        with contextlib.closing(sqlite3.connect(":memory:")) as db:
            db.row_factory = sqlite3.Row
            return db.execute("SELECT 7 AS number").fetchall()

    result = await Agent(Mock([Mock.call("rows"), lambda request: request.messages[-1].text]), tools=[rows]).run("Go.")
    assert result.output == '[{"number":7}]'
