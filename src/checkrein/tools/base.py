"""A tool, of whatever kind, as the executor sees it."""

import inspect
import logging
import re
import typing
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Protocol

from .._base.annotations import parameters_of
from .._base.concurrency import call_user_code, in_thread
from .._base.errors import SetupError
from .._base.json_schema import JsonSchema, refuse_miscased
from .._base.portable_schema import portable_schema
from ..types.messages import ToolCall
from ..types.tools import ToolOutput, ToolSpec
from .context import RunContext, current_run
from .labels import LabelOptions
from .outcomes import failure
from .results import as_output

log = logging.getLogger("checkrein")

DEFAULT_TIMEOUT = 300.0

PreparedCall = Callable[[], Awaitable[ToolOutput]]
Ask = bool | Callable[[ToolCall, RunContext[Any]], bool | Awaitable[bool]]


class InvalidArguments(Exception):
    """Arguments fit the schema, but not a rule that a schema cannot state."""


class Checker(Protocol):
    def problems(self, value: Any, /) -> list[str]:
        """Why the value is not valid; empty if it is."""


@dataclass(frozen=True, eq=False, repr=False)
class Tool(ToolSpec):
    """A tool. To make one from a JSON Schema: `Tool("find", "Look up an order.", schema, find)`.

    For a function whose signature says it all, pass the function itself, or use `tool`.
    """

    function: Callable[..., Any] | None = None
    """Gets the arguments as keywords once they fit the schema, and the run in any parameter of type `RunContext`."""
    _: KW_ONLY
    timeout: float | None = DEFAULT_TIMEOUT
    """The longest that a call may take, in seconds. None is no limit."""
    idempotent: bool = False
    """A repeat does no harm, so a call whose outcome is unknown may be made again."""
    ask: Ask = False
    """A person must approve every call, or those for which this function of the call and the run is true."""
    when: Callable[[RunContext], bool] | None = None
    """Says, before each request and call, whether the tool is on offer to this run. It must not block."""
    labels: Sequence[str] = ()
    """Labels that the conversation gets with its result, for rules to test."""
    ends_run: bool = False
    """Its result, if the call succeeds, is the run's answer."""
    server: str | None = None
    """The name of the server or toolset that it came from."""
    key: str | None = None
    """Its name there."""
    checker: Checker = None  # type: ignore[assignment]
    """For Checkrein's own use: checks arguments. It is made from the schema."""
    prepare: Callable[[dict[str, Any]], PreparedCall] = None  # type: ignore[assignment]
    """For Checkrein's own use: gives the call, not yet made. It may raise `InvalidArguments`."""
    validated: Callable[[dict[str, Any]], object] | None = None
    """For Checkrein's own use: the arguments as the tool receives them, in which `50` and `"50.00"` may be equal."""
    parameters: tuple[str, ...] = ()
    """For Checkrein's own use: the names in what `validated` gives."""
    delegates: bool = False
    """It runs a sub-agent."""
    hands_to: str | None = None
    """The agent that it hands the conversation to."""
    built_in: bool = False
    """It is one of Checkrein's built-in tools."""

    def __post_init__(self) -> None:
        if self.labels != ():
            object.__setattr__(self, "labels", LabelOptions(labels=self.labels).labels)  # type: ignore[arg-type]
        if self.checker is None:
            object.__setattr__(self, "checker", _compiled(self.name, self.schema))
        if self.prepare is None:
            if not callable(function := self.function):
                raise SetupError(f"The tool {self.name!r} needs a function.")
            object.__setattr__(self, "prepare", _preparer(self.name, self.schema, function))

    def __repr__(self) -> str:
        return f"Tool({self.name!r})"


def _compiled(name: str, schema: Any) -> JsonSchema:
    try:
        if not isinstance(schema, dict) or schema.get("type", "object") != "object":
            raise ValueError("it must be a dict that describes an object")
        refuse_miscased(schema)
        return JsonSchema(schema)
    except ValueError as error:
        raise SetupError(f"The schema of the tool {name!r} is not valid: {error}.") from None


def _preparer(
    name: str, schema: dict[str, Any], function: Callable[..., Any]
) -> Callable[[dict[str, Any]], PreparedCall]:
    """A schema allows any argument that it does not list, but a parameter that it leaves out is not the model's."""
    shown, parameters, takes_run = portable_schema(schema), _parameters(function), run_parameters(function)
    listed = {*shown["properties"], *shown.get("required", ())}
    named = [it.name for it in parameters if it.kind is not it.VAR_KEYWORD]
    hidden = {*named, *(key for it in layers(function) if isinstance(it, partial) for key in it.keywords)}
    takes_others = len(named) < len(parameters)

    def prepare(arguments: dict[str, Any]) -> PreparedCall:
        if unknown := [key for key in arguments if key not in listed and (key in hidden or not takes_others)]:
            raise InvalidArguments(f"there is no argument named {unknown[0]!r}.")
        return partial(call_function, name, function, [], deepcopy(arguments), takes_run)

    return prepare


def layers(function: Any) -> list[Any]:
    """The function and all that it binds or wraps, from the outside in."""
    inner = function.func if isinstance(function, partial) else getattr(function, "__wrapped__", None)
    return [function] if inner is None else [function, *layers(inner)]


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return parameters_of(function)
    except ValueError:  # Some functions that are written in C have no signature.
        return []


def run_parameters(function: Callable[..., Any]) -> list[str]:
    """The names of a function's parameters of type `RunContext`, which the model is not shown."""
    namespace = getattr(layers(function)[-1], "__globals__", {})
    return [it.name for it in _parameters(function) if _is_run_context(_unaliased(it.annotation, namespace))]


def _unaliased(annotation: Any, namespace: dict[str, Any]) -> Any:
    """Under `from __future__ import annotations`, an alias such as `Run = RunContext[Deps]` is only its name."""
    return namespace.get(annotation, annotation) if isinstance(annotation, str) else annotation


def _is_run_context(annotation: Any) -> bool:
    if isinstance(annotation, typing.TypeAliasType):
        return _is_run_context(annotation.__value__)
    if isinstance(
        annotation := getattr(annotation, "__forward_arg__", annotation), str
    ):  # It may name a type that was imported only for type checkers.
        return bool(re.fullmatch(r"""['"]?(\w+\.)?RunContext(\[.*])?( \| None)?['"]?""", annotation))
    origin = typing.get_origin(annotation)
    if origin in (typing.Annotated, typing.Union):
        return any(map(_is_run_context, typing.get_args(annotation)))
    return (origin or annotation) is RunContext


async def call_function(
    name: str, function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any], takes_run: list[str]
) -> ToolOutput:
    """Call a user's function, and put what it returns or raises into words for the model."""
    kwargs |= dict.fromkeys(takes_run, current_run.get())
    try:
        value = await call_user_code(function, *args, **kwargs)
        if isinstance(value, AsyncIterator):
            value = [item async for item in value]
    except (Exception, SystemExit) as error:
        return failure(name, error)
    # Converting a large array, a table or a lazy result would stall every other run.
    if hasattr(type(value), "shape") or isinstance(value, Iterator):
        return await in_thread(partial(as_output, value, name))
    return as_output(value, name)
