"""A user's types, as outputs and as parameters: what the model is shown, and what is taken from it."""

import dataclasses
import datetime
import enum
import json
from typing import Annotated, Any, Literal, NotRequired, TypeAliasType, TypedDict

import pydantic
import pytest
from pydantic import AliasChoices, AliasPath, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import Doc

from checkrein import Agent, Mock, ToolError, tool
from checkrein.answer.completion import Completion
from checkrein.answer.output import OutputType
from checkrein.answer.output_tool import OutputTool
from checkrein.tools.function import function_tool
from tests.support.calling import make_calls

REFUSED = object()


async def as_parameter(hint, value):
    got = []

    def take(it):
        got.append(it)

    take.__annotations__ = {"it": hint}
    await make_calls([take], Mock.call("take", it=value))
    return got[0] if got else REFUSED


async def answered(reply, **settings):
    result = await Agent(Mock([reply]), output_retries=0, **settings).run("Go.")
    return result.output if result.ok else REFUSED


async def as_text(hint, value):
    return await answered(json.dumps(value), output=hint)


async def as_result(hint, value):
    return await answered(Mock.call("complete", result=value), output=hint, completion="explicit")


everywhere = pytest.mark.parametrize("read", [as_parameter, as_text, as_result])


class Flight(BaseModel):
    day: datetime.date
    seats: Annotated[int, pydantic.AfterValidator(lambda seats: seats or int("none"))] = 1


class NotFound(BaseModel):
    reason: str = ""


@dataclasses.dataclass
class Nothing:
    pass


class Blank(TypedDict, total=False):
    note: str


class Trip(BaseModel):
    out: Flight | NotFound
    back: NotFound | None = None
    then: Trip | None = None


class Open(BaseModel, extra="allow"):
    pass


GOOD, FLIGHT = {"day": "2027-01-04"}, Flight(day=datetime.date(2027, 1, 4))


@everywhere
@pytest.mark.parametrize("bad", [{"day": "soon"}, {**GOOD, "seats": 0}, {"date": "2027-01-04"}])
@pytest.mark.parametrize(
    ("hint", "put"),
    [
        (Flight | NotFound, lambda it: it),
        (Flight | Nothing, lambda it: it),
        (Flight | Blank | None, lambda it: it),
        (Annotated[NotFound | Flight, Field(union_mode="left_to_right")], lambda it: it),
        (list[Flight | NotFound], lambda it: [it]),
        (list[Flight] | list[NotFound], lambda it: [it]),
        (dict[str, Flight | NotFound], lambda it: {"a": it}),
    ],
)
async def test_a_member_of_a_union_never_matches_by_dropping_fields(read, hint, put, bad):
    assert await read(hint, put(bad)) is REFUSED
    assert await read(hint, put(GOOD)) == put(FLIGHT)


@everywhere
async def test_only_within_a_union_is_an_unknown_field_refused(read):
    assert await read(Trip, {"out": {}, "then": {"out": {"day": "soon"}}}) is REFUSED
    assert await read(Trip, {"out": {}, "back": {"x": 1}, "y": 2}) == Trip(out=NotFound(), back=NotFound())
    assert await read(Flight | Open, {"x": 1}) == Open(x=1)
    assert NotFound.model_validate({"x": 1}) == NotFound()


async def test_a_wrong_member_goes_back_with_the_reason():
    mock = Mock([Mock.call("submit_result", result={"day": "soon"}), Mock.call("submit_result", result=GOOD)])
    result = await Agent(mock, output=Flight | NotFound).run("Go.")
    assert (result.output, result.retry_count) == (FLIGHT, 1)
    assert "Flight.day: should be a valid date" in mock.requests[1].messages[-1].text


Tags = Annotated[list[str], BeforeValidator(lambda it: it.split(",") if isinstance(it, str) else it)]


class Post(BaseModel):
    kind: Literal["post"] = "post"
    tags: Tags
    likes: int = 0


class Pair(BaseModel, extra="forbid"):
    kind: Literal["pair"] = "pair"
    x: int

    @model_validator(mode="before")
    @classmethod
    def renamed(cls, data):
        return {"x": data["left"]} if "left" in data else data


class Wrapped(BaseModel):
    x: int

    @model_validator(mode="wrap")
    @classmethod
    def from_a_number(cls, data, handler):
        return handler({"x": data} if isinstance(data, int) else data)


class Aliased(BaseModel):
    model_config = ConfigDict(populate_by_name=True, extra="forbid")
    user_id: int = Field(alias="userId")
    city: str = Field(validation_alias=AliasChoices("city", "town", AliasPath("address", "city")))


class Size(enum.Enum):
    BIG = "big"

    @classmethod
    def _missing_(cls, value):
        return cls.BIG if value == "BIG" else None


Code = Annotated[str, pydantic.StringConstraints(strip_whitespace=True, max_length=2)]
Hex = Annotated[int, pydantic.PlainValidator(lambda it: int(it, 16)), pydantic.WithJsonSchema({"type": "integer"})]


@everywhere
@pytest.mark.parametrize(
    ("hint", "taken", "refused"),
    [
        (Post, {"tags": "a,b"}, {"tags": 5}),
        (Post, {"tags": "a", "likes": 5}, {"tags": "a", "likes": "5"}),
        (Pair, {"left": "1"}, {"right": 1}),
        (tuple[Wrapped, Wrapped], [1, 2], [1, "x"]),
        (Annotated[Post | Pair, Field(discriminator="kind")], {"kind": "post", "tags": "a"}, {"kind": "post"}),
        (Aliased, {"user_id": 1, "town": "Ely"}, {"user_id": "1", "town": "Ely"}),
        (Aliased, {"userId": 1, "address": {"city": "Ely"}}, {"userId": 1}),
        (list[Size], ["BIG"], ["huge"]),
        (list[Code], [" ab "], ["abc"]),
        (list[Hex], ["ff"], ["zz"]),
    ],
)
async def test_a_type_with_its_own_way_to_read_a_value_decides_and_the_rest_stays_strict(read, hint, taken, refused):
    assert await read(hint, taken) == pydantic.TypeAdapter(hint).validate_python(taken)
    assert await read(hint, refused) is REFUSED


async def test_plain_text_reaches_a_validator():
    assert await answered("Yes", output=Annotated[Literal["yes", "no"], BeforeValidator(str.lower)]) == "yes"


async def test_a_parameters_alias_is_taken_and_a_hidden_parameter_stays_hidden():
    def send(from_: Annotated[str, Field(alias="from")], to: Tags = Field(alias="To"), cc: SkipJsonSchema[Tags] = ()):  # noqa: B008
        return [from_, to]

    calls = [{"from": "a", "To": "b,c"}, {"from_": "a", "To": ["b", "c"]}, {"from": "a", "To": "b", "cc": "d"}]
    first, second, third = await make_calls([send], *(Mock.call("send", **call) for call in calls))
    assert (first.text, second.text, third.outcome) == ('["a",["b","c"]]', '["a",["b","c"]]', "not_run")


@pytest.mark.parametrize("error", [KeyError("12 Elm Street"), ToolError("12 Elm Street")])
async def test_a_validator_that_breaks_is_logged_and_only_a_tool_error_tells_the_model_more(error, caplog):
    def broken(_):
        raise error

    def take(it: Annotated[int, BeforeValidator(broken)]): ...

    mock = Mock([Mock.call("take", it=1), "1", "1"])
    await Agent(mock, tools=[take], output=take.__annotations__["it"], output_retries=1).run("Go.")
    told = [request.messages[-1].text for request in mock.requests[1:]]
    assert [("Elm" in text, "KeyError" in text) for text in told] == [
        (isinstance(error, ToolError), isinstance(error, KeyError))
    ] * 2
    assert ("12 Elm Street" in caplog.text) == isinstance(error, KeyError)


Cents = Annotated[int, "In cents."]


@pytest.mark.parametrize(
    ("hint", "text"),
    [
        (Cents, "In cents."),
        (Cents | None, "In cents."),
        (list[Cents], "In cents."),
        (TypeAliasType("Money", Cents), "In cents."),
        (Annotated[int, Doc("In cents."), Field(gt=0)], "In cents."),
        (Annotated[Cents, "The price."], "In cents. The price."),
        (Annotated[Cents, Field(description="Stated.")], "Stated."),
        (Annotated[NotFound, "Why."], "Why."),
        (Literal["a"], None),
    ],
)
async def test_the_text_in_annotated_describes_parameters_and_fields(hint, text):
    def pay(amount): ...

    pay.__annotations__ = {"amount": hint}
    outputs = [
        pydantic.create_model("Bill", total=(hint, Field(alias="amount"))),
        dataclasses.make_dataclass("Bill", [("amount", hint)]),
        TypedDict("Bill", {"amount": NotRequired[hint]}),
    ]
    for output in outputs:
        tools = await Agent("mock", tools=[pay], output=output).offered_tools()
        assert [one.schema["properties"]["amount"].get("description") for one in tools] == [text, text]


async def test_the_text_in_annotated_describes_a_whole_output():
    (offered,) = await Agent("mock", output=Cents).offered_tools()
    assert offered.schema["properties"]["result"] == {"type": "integer", "description": "In cents."}


@pytest.mark.parametrize("wrap", [lambda it: it, lambda it: list[dataclasses.make_dataclass("Bill", [("x", it)])]])
def test_a_bare_schema_is_that_of_the_type_without_its_text(wrap):
    def schemas(hint: Any):
        def pay(amount): ...

        pay.__annotations__ = {"amount": hint}
        return function_tool(pay), OutputTool(Completion(), OutputType(hint))

    (described, finishing), (plain_tool, plain_finishing) = schemas(wrap(Cents)), schemas(wrap(int))
    assert described.checker.bare_schema == plain_tool.schema != described.schema
    assert finishing.bare_schema == plain_finishing.tool.schema != finishing.tool.schema


async def test_a_run_that_was_saved_without_the_text_in_annotated_resumes_with_it(tmp_path):
    def agent(hint, *replies):
        def pay(amount): ...

        pay.__annotations__ = {"amount": hint}
        return Agent(Mock(replies), tools=[tool(pay, ask=True)], output=hint, journal=tmp_path / "runs.db")

    replies = Mock.call("pay", amount=5), "5"
    paused = await agent(int, *replies).run("Go.")
    await agent(Cents, *replies).approve(paused.run_id)
    assert (await agent(Cents, *replies).resume(paused.run_id)).output == 5
