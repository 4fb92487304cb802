"""Python functions as tools."""

import functools
import inspect
import logging
import re
import typing
from collections.abc import Callable
from typing import Annotated, Any, Generic, ParamSpec, TypeVar, overload

import pydantic
import pydantic_core

from ..errors import SetupError, ToolError
from ..hints import for_pydantic
from ..messages import UNKNOWN_OUTCOME, Media
from ..preflight.causes import causes_of
from ..schemas import Schema
from ..threads import call_user_code
from ..validation import Options, Seconds, WithoutTitles, explain
from .base import DEFAULT_TIMEOUT, Action, InvalidArguments, Returned, Tool

if typing.TYPE_CHECKING:
    from ..agent import Agent

P = ParamSpec("P")
R = TypeVar("R")

log = logging.getLogger("checkrein")
# By name, because each HTTP library has errors of its own.
_LOST_REPLY = re.compile(
    r"\w*Timeout(Error|Expired|Exception)?|Connection(Reset|Aborted)Error|BrokenPipeError|\w*Disconnected(Error)?"
    r"|IncompleteRead(Error)?|ClientOSError|ClientPayloadError|ReadError|WriteError|RemoteProtocolError"
)
_NEVER_CONNECTED = re.compile(r"Connect(ion)?Timeout(Error)?|ConnectionRefusedError|ClientConnectorError|gaierror")


class FunctionOptions(Options):
    name: str | None = None
    description: str | None = None
    ask: bool = False
    idempotent: bool = False
    timeout: Seconds = DEFAULT_TIMEOUT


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
    timeout: float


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
    `timeout` is in seconds. `name` and `description` replace the function's name and docstring.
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

    def prepare(arguments: dict[str, Any]) -> Action:
        try:
            # From JSON, so that strict types take their JSON forms, and the function gets a copy of its own.
            values = model.model_validate_json(pydantic_core.to_json(arguments)).__dict__.values()
        except pydantic.ValidationError as error:
            raise InvalidArguments(" ".join(words for _, words in explain(error))) from None
        pairs = list(zip(parameters, values, strict=True))
        args = [value for parameter, value in pairs if parameter.kind is parameter.POSITIONAL_ONLY]
        return functools.partial(
            _call, function, args, {parameter.name: value for parameter, value in pairs[len(args) :]}
        )

    return Tool(
        name,
        options.description or inspect.getdoc(inner) or "",
        schema,
        checker=checker,
        prepare=prepare,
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


async def _call(function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Returned:
    try:
        return _returned(await call_user_code(function, *args, **kwargs))
    except ToolError as error:
        return Returned(str(error), "error")
    except (Exception, SystemExit) as error:
        log.debug("A tool raised.", exc_info=True)
        said = f"The tool raised {type(error).__name__}: {error}"
        if _lost_its_reply(error):
            return Returned(f"{said}\n{UNKNOWN_OUTCOME}", "unknown")
        return Returned(said, "error")


def _lost_its_reply(error: BaseException) -> bool:
    names = [kind.__name__ for link in causes_of(error) for kind in type(link).__mro__]
    return any(map(_LOST_REPLY.fullmatch, names)) and not any(map(_NEVER_CONNECTED.fullmatch, names))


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
