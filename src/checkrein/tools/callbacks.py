"""A user's function of one value, such as a guardrail or `on_event`, which may ask for the `RunContext` too."""

import enum
import inspect
import typing
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from .._base.annotations import parameters_of
from .base import layers, run_parameters
from .context import RunContext


class Callback:
    """The run goes to a parameter of type `RunContext`, or else to a second one that has no default."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        parameters: list[inspect.Parameter] = []
        with suppress(ValueError):  # Some functions that are written in C have no signature.
            parameters = parameters_of(function)
        required = [it.name for it in parameters if it.default is it.empty and it.kind is it.POSITIONAL_OR_KEYWORD]
        self._takes_run = run_parameters(function) or required[1:2]
        self._run_is_first = bool(parameters) and parameters[0].name in self._takes_run
        self._value = next((it for it in parameters if it.name not in self._takes_run), None)

    def given(self, run: RunContext | None) -> Callable[[Any], Any]:
        """The function, with only the value left to pass."""
        if self._run_is_first:
            return partial(self._function, run)
        return partial(self._function, **dict.fromkeys(self._takes_run, run)) if self._takes_run else self._function

    @property
    def takes_text(self) -> bool:
        """Whether the value's parameter is annotated as text, or not at all."""
        if not self._value or (hint := self._value.annotation) is self._value.empty:
            return True
        namespace = getattr(layers(self._function)[-1], "__globals__", {})
        with suppress(NameError, AttributeError):  # It names a type that was imported only for type checkers.
            holder = type("holder", (), {"__annotations__": {"it": hint}})
            hint = typing.get_type_hints(holder, namespace, namespace)["it"]
        return _is_text(hint)


def _is_text(hint: Any) -> bool:
    if isinstance(hint, typing.TypeAliasType | typing.NewType):
        return _is_text(hint.__value__ if isinstance(hint, typing.TypeAliasType) else hint.__supertype__)
    if typing.get_origin(hint) is typing.Union:
        return all(map(_is_text, typing.get_args(hint)))
    if hint in (Any, object, bytes, type(None), typing.LiteralString) or isinstance(hint, typing.TypeVar):
        return True
    return isinstance(hint, type) and issubclass(hint, str) and not issubclass(hint, enum.Enum)
