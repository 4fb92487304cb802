"""Arrays and tables reach the model as whole, real values."""

import dataclasses
import functools
import json
import types
from collections.abc import Iterable

import attrs
import msgspec
import numpy as np
import pandas as pd
import pytest
from pydantic import BaseModel, field_serializer

from checkrein import Mock, ToolError, tool
from tests.support.calling import make_calls


class Report(BaseModel, arbitrary_types_allowed=True):
    values: np.ndarray
    table: pd.DataFrame


@dataclasses.dataclass
class Seen:
    at: object


@attrs.define
class Account:
    values: object
    password: str = attrs.field(default="hidden", repr=False)


class Sample(msgspec.Struct):
    values: object


class Page(BaseModel):
    rows: Iterable[int]


class Card(BaseModel):
    number: str

    @field_serializer("number", when_used="json")
    def masked(self, number):
        return number[-2:]


class Paginator:
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        yield from self.rows


DAY, MIDNIGHT = "2027-01-04", "2027-01-04T00:00:00"
GAPS = pd.DataFrame({"n": [1.5, np.nan], "on": pd.to_datetime([DAY, None]), "k": pd.array([1, None], "Int64")})
GAPS_AS_DATA = [{"n": 1.5, "on": MIDNIGHT, "k": 1}, {"n": None, "on": None, "k": None}]
SALES = pd.DataFrame({"shop": ["a", "a", "b"], "n": [1, 2, 3]})


@pytest.mark.parametrize(
    ("value", "data"),
    [
        (np.arange(1500), list(range(1500))),
        (np.eye(2), [[1, 0], [0, 1]]),
        ({np.int64(1): [np.float32(0.5), np.bool_(True), np.str_("a"), np.array(2)]}, {"1": [0.5, True, "a", 2]}),
        (np.array([np.nan, -np.inf]), [None, "-Infinity"]),
        (["NaN", float("nan")], ["NaN", None]),
        (np.array([DAY, "NaT"], "datetime64[ns]"), [f"{MIDNIGHT}.000000000", None]),
        (np.array([(1, 2.5)], [("id", int), ("x", float)]), [{"id": 1, "x": 2.5}]),
        (np.ma.array([1, 2], mask=[0, 1]), [1, None]),
        (pd.DataFrame({"n": range(200)}), [{"n": n} for n in range(200)]),
        (GAPS, GAPS_AS_DATA),
        (GAPS.to_dict("records"), GAPS_AS_DATA),
        (SALES.groupby("shop").sum(), [{"shop": "a", "n": 3}, {"shop": "b", "n": 3}]),
        (SALES.groupby("shop").agg(["max"]), [{"shop": "a", "n.max": 2}, {"shop": "b", "n.max": 3}]),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), {"columns": ["a", "a"], "rows": [[1, 2]]}),
        (pd.DataFrame({"keys": [1], "tolist": [2]}), [{"keys": 1, "tolist": 2}]),
        (SALES["n"], [1, 2, 3]),
        (SALES["shop"].value_counts(), {"a": 2, "b": 1}),
        (SALES.set_index("shop")["n"], SALES.to_dict("records")),
        (SALES.columns, ["shop", "n"]),
        (pd.DatetimeIndex([DAY, None]), [MIDNIGHT, None]),
        (Report(values=np.arange(1500), table=GAPS), {"values": list(range(1500)), "table": GAPS_AS_DATA}),
        (Seen([pd.NaT, b"\xff", np.arange(1500)]), {"at": [None, "\\xff", list(range(1500))]}),
        ({"a": 1}.values(), [1]),
        (GAPS["on"].value_counts(dropna=False).to_dict(), {MIDNIGHT: 1, "NaT": 1}),
        ({(pd.NaT, np.int64(1)): 1, pd.NA: 2}, {"NaT,1": 1, "<NA>": 2}),
        (pd.DataFrame([[1, 2]], columns=GAPS["on"]), [{MIDNIGHT: 1, "NaT": 2}]),
        *(
            (kind(values=np.arange(1500)), {"values": list(range(1500))})
            for kind in (types.SimpleNamespace, Account, Sample)
        ),
        ([iter([1, 2]), iter([b"\xff", pd.NaT, 3])], [[1, 2], ["\\xff", None, 3]]),
        ([Page(rows=iter([1, 2])), Card(number="1234"), pd.NaT], [{"rows": [1, 2]}, {"number": "34"}, None]),
        (Paginator([1, 2]), [1, 2]),
        (types.MappingProxyType({"a": 1}), {"a": 1}),
    ],
)
async def test_a_result_reaches_the_model_as_strict_json_with_all_its_values(value, data):
    (result,) = await make_calls([tool(lambda: value, name="query")], Mock.call("query"))
    assert (result.outcome, json.loads(result.text, parse_constant=pytest.fail)) == ("ok", data)


@pytest.mark.parametrize(
    "around",
    [iter, Seen, Paginator, lambda it: map(str, it), lambda it: {"a": [it]}, lambda it: types.SimpleNamespace(a=it)],
)
@pytest.mark.parametrize(
    ("error", "outcome", "words"),
    [
        (ValueError("private"), "error", "The tool raised ValueError."),
        (ToolError("Page 2 is gone."), "error", "Page 2 is gone."),
        (ConnectionResetError("private"), "unknown", "The tool raised ConnectionResetError."),
    ],
)
async def test_a_lazy_result_that_raises_part_way_fails_as_the_tool_itself_would(around, error, outcome, words):
    def rows():
        yield 1
        raise error

    (result,) = await make_calls([tool(lambda: around(rows()), name="query")], Mock.call("query"))
    assert (result.outcome, result.text.splitlines()[0]) == (outcome, words)


async def test_a_models_lazy_field_that_raises_part_way_fails_the_call():
    (result,) = await make_calls([tool(lambda: Page(rows=map(int, "1x3")), name="query")], Mock.call("query"))
    assert result.outcome == "error"


async def test_an_object_that_cannot_be_shown_does_not_spoil_the_data_around_it():
    class Odd:
        def __repr__(self):
            raise RuntimeError

    (result,) = await make_calls([tool(lambda: [np.arange(1500), Odd()], name="query")], Mock.call("query"))
    assert (result.outcome, json.loads(result.text)[0]) == ("ok", list(range(1500)))


async def test_a_result_that_json_cannot_hold_is_shown_as_python_would():
    (circle := [1]).append(circle)
    for value, text in [(circle, "[1, [...]]"), (b"\xff", r"b'\xff'"), ([iter(["\ud800"])], r"[['\ud800']]")]:
        (result,) = await make_calls([tool(functools.partial(lambda it: it, value), name="query")], Mock.call("query"))
        assert (result.outcome, result.text) == ("ok", text)
