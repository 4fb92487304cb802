"""Python functions as tools."""

import functools
import inspect
import logging
import typing
from collections.abc import Callable
from typing import Annotated, Any, Generic, ParamSpec, TypeVar, overload

import pydantic
import pydantic_core

from ..errors import SetupError, ToolError
from ..hints import for_pydantic
from ..messages import UNKNOWN_OUTCOME, Media
from ..schemas import Schema
from ..threads import call_user_code
from ..validation import Options, Seconds, WithoutTitles, explain
from .base import DEFAULT_TIMEOUT, Action, InvalidArguments, Returned, Tool
from .outcomes import may_have_taken_effect

if typing.TYPE_CHECKING:
    from ..agent import Agent

P = ParamSpec("P")
R = TypeVar("R")

log = logging.getLogger("checkrein")


class FunctionOptions(Options):
    name: str | None = None
    description: str | None = None
    ask: bool = False
    idempotent: bool = False
    timeout: Seconds | None = DEFAULT_TIMEOUT


class FunctionTool(Generic[P, R]):
    """A function with its tool options. Calling it calls the function."""

    def __init__(self, function: Callable[P, R], options: FunctionOptions) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.options = options

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> "FunctionTool[..., R]":
        """Lets `@tool` decorate a method."""
        return FunctionTool(self.function.__get__(instance, owner), self.options)


class ToolOptions(typing.TypedDict, total=False):
    name: str
    description: str
    ask: bool
    idempotent: bool
    timeout: float | None


@overload
def tool(function: Callable[P, R], /, **options: typing.Unpack[ToolOptions]) -> FunctionTool[P, R]: ...
@overload
def tool(function: "str | Agent[Any]", /, **options: typing.Unpack[ToolOptions]) -> FunctionTool[..., Any]: ...
@overload
def tool(**options: typing.Unpack[ToolOptions]) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...
def tool(function: Any = None, /, **options: typing.Unpack[ToolOptions]) -> Any:
    """Set the options of a function, an agent or a built-in, as a call or as a decorator.

    `ask` has a person approve every call.
    `idempotent` says that a repeat does no harm, so a call whose outcome is unknown may be made again.
    `timeout` is in seconds, or None for no limit. `name` and `description` replace the function's name and docstring.
    """
    if function is None:
        return functools.partial(tool, **options)
    if isinstance(function, Options):
        raise SetupError("A server takes its options itself, as in MCP(..., ask=[...]).")
    merged: dict[str, Any] = {**_options_within(function), **options}
    return FunctionTool(
        function.function if isinstance(function, FunctionTool) else function, FunctionOptions(**merged)
    )


def _layers(function: Any) -> list[Any]:
    """The function and all that it binds or wraps, from the outside in."""
    inner = function.func if isinstance(function, functools.partial) else getattr(function, "__wrapped__", None)
    return [function] if inner is None else [function, *_layers(inner)]


def _options_within(function: Any) -> dict[str, Any]:
    """Binding or decorating a tool must not take off its `ask`."""
    nearest = next((layer for layer in _layers(function) if isinstance(layer, FunctionTool)), None)
    return nearest.options.model_dump(exclude_unset=True) if nearest else {}


def function_tool(given: Callable[..., Any]) -> Tool:
    wrapped = given if isinstance(given, FunctionTool) else tool(given)
    function, options = wrapped.function, wrapped.options
    partials = [layer for layer in _layers(function) if isinstance(layer, functools.partial)]
    inner = partials[-1].func if partials else function  # A partial has no name or docstring to hand outwards.
    name = options.name or getattr(inner, "__name__", type(inner).__name__)
    if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
        raise SetupError(f"The tool {name} is a generator. Make it return its result.")
    try:
        parameters = _parameters(function, partials)
        model = _arguments_model(name, parameters)
        schema = model.model_json_schema(schema_generator=WithoutTitles)
        checker = Schema(schema)
    except (pydantic.PydanticUserError, NameError, TypeError, ValueError) as error:
        reason = str(error).splitlines()[0].partition(". Set `arbitrary")[0]
        raise SetupError(f"The parameters of the tool {name} cannot be described in JSON: {reason}") from None
    schema.pop("title", None)

    def validated(arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            # From JSON, so that strict types take their JSON forms, and the function gets a copy of its own.
            values = model.model_validate_json(pydantic_core.to_json(arguments)).__dict__.values()
        except pydantic.ValidationError as error:
            raise InvalidArguments(" ".join(words for _, words in explain(error))) from None
        return {parameter.name: value for parameter, value in zip(parameters, values, strict=True)}

    def prepare(arguments: dict[str, Any]) -> Action:
        kwargs = validated(arguments)
        args = [kwargs.pop(parameter.name) for parameter in parameters if parameter.kind is parameter.POSITIONAL_ONLY]
        return functools.partial(_call, name, function, args, kwargs)

    return Tool(
        name,
        options.description or inspect.getdoc(inner) or "",
        schema,
        checker=checker,
        prepare=prepare,
        validated=validated,
        timeout=options.timeout,
        idempotent=options.idempotent,
        ask=options.ask,
    )


def _parameters(function: Callable[..., Any], partials: list[functools.partial[Any]]) -> list[inspect.Parameter]:
    """What the model fills in. Whatever a `functools.partial` binds, however deep, stays the caller's."""
    bound = {
        name for it in partials for name in [*it.keywords, *list(inspect.signature(it.func).parameters)[: len(it.args)]]
    }
    inner = _layers(function)[-1]
    namespace = getattr(inner if inspect.isroutine(inner) else inner.__call__, "__globals__", {})
    parameters = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise TypeError(f"{parameter} has no name that a model could give.")
        if parameter.name not in bound:
            # One at a time: the return type may be imported for type checkers only.
            holder = type("holder", (), {"__annotations__": {"it": parameter.annotation}})
            hint = typing.get_type_hints(holder, namespace, namespace, include_extras=True)["it"]
            parameters.append(parameter.replace(annotation=Any if hint is parameter.empty else for_pydantic(hint)))
    return parameters


def _arguments_model(name: str, parameters: list[inspect.Parameter]) -> type[pydantic.BaseModel]:
    # Fields get neutral names, since a parameter may be called `schema`, `copy` or `_id`.
    fields: dict[str, Any] = {}
    for number, parameter in enumerate(parameters):
        annotation, default = Annotated[parameter.annotation, pydantic.Field(alias=parameter.name)], parameter.default
        fields[f"field_{number}"] = (annotation, ... if default is parameter.empty else default)
    return pydantic.create_model(name, __config__=pydantic.ConfigDict(extra="forbid"), **fields)


async def _call(name: str, function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Returned:
    try:
        return _returned(await call_user_code(function, *args, **kwargs))
    except (Exception, SystemExit) as error:
        if isinstance(error, ToolError):
            said = str(error)
        else:  # Its text may hold what the model must not see, such as another customer's row.
            log.exception("The tool %s raised %s.", name, type(error).__name__)
            said = f"The tool raised {type(error).__name__}."
        if may_have_taken_effect(error):
            return Returned(f"{said}\n{UNKNOWN_OUTCOME}", "unknown")
        return Returned(said, "error")


def _plain(value: Any) -> Any:
    return dict(value) if hasattr(value, "keys") else str(value)  # As a database's row has.


def _returned(value: Any) -> Returned:
    if isinstance(value, str):
        return Returned(value)
    items = value if isinstance(value, list | tuple) else [value]
    if media := tuple(item for item in items if isinstance(item, Media)):
        return Returned("\n".join(_returned(item).text for item in items if not isinstance(item, Media)), media=media)
    try:
        return Returned(pydantic_core.to_json(value, fallback=_plain).decode())
    except pydantic_core.PydanticSerializationError:  # The call worked, so it must not be reported as failed.
        return Returned(repr(value))
