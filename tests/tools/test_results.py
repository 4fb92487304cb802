"""Arrays and tables reach the model as whole, real values."""

import dataclasses
import json
import types

import numpy as np
import pandas as pd
import pytest
from pydantic import BaseModel

from checkrein import Mock, tool
from tests.support.calling import make_calls


class Report(BaseModel, arbitrary_types_allowed=True):
    values: np.ndarray
    table: pd.DataFrame


@dataclasses.dataclass
class Seen:
    at: object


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
        (types.MappingProxyType({"a": 1}), {"a": 1}),
    ],
)
async def test_a_result_reaches_the_model_as_strict_json_with_all_its_values(value, data):
    (result,) = await make_calls([tool(lambda: value, name="query")], Mock.call("query"))
    assert (result.outcome, json.loads(result.text, parse_constant=pytest.fail)) == ("ok", data)
