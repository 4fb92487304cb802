"""Annotations are evaluated late, so they may name what only type checkers import."""

from typing import TYPE_CHECKING

import pytest

from checkrein import Agent, Mock, RunContext, SetupError
from tests.support.calling import finished

if TYPE_CHECKING:
    from decimal import Decimal
    from sqlite3 import Connection

type Run = RunContext[str]
type Order = int


def with_hidden_deps(run: RunContext[Connection], order: Order) -> Decimal:
    return f"{run.deps} {order}"


def with_an_alias(run: Run, order: int) -> str:
    return f"{run.deps} {order}"


@pytest.mark.parametrize("function", [with_hidden_deps, with_an_alias])
async def test_only_the_parameters_that_the_model_fills_in_must_be_known(function):
    mock = Mock([Mock.call(function.__name__, order=7), "Done."])
    result = await Agent(mock, tools=[function]).run("Go.", deps="db")
    assert (finished(result)[0].text, list(mock.requests[0].tools[0].schema["properties"])) == ("db 7", ["order"])


def test_a_parameter_of_an_unknown_type_is_named():
    def pay(amount: Decimal) -> str: ...

    with pytest.raises(SetupError, match="pay.*Decimal"):
        Agent("mock", tools=[pay])
