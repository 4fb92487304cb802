"""Type hints in the form that pydantic takes."""

import functools
import operator
import sys
import types
import typing
from typing import Any

import typing_extensions


def for_pydantic(hint: Any, seen: dict[Any, Any] | None = None) -> Any:
    """Before Python 3.12, pydantic refuses `typing.TypedDict`, which is the one that people import."""
    if sys.version_info >= (3, 12):
        return hint
    seen = {} if seen is None else seen
    if typing.is_typeddict(hint):
        if hint not in seen:
            twin = seen[hint] = typing_extensions.TypedDict(hint.__name__, {})  # type: ignore[operator]
            fields = typing.get_type_hints(hint, include_extras=True)
            twin.__annotations__ = {name: for_pydantic(field, seen) for name, field in fields.items()}
            twin.__required_keys__, twin.__optional_keys__ = hint.__required_keys__, hint.__optional_keys__
            twin.__doc__ = hint.__doc__
        return seen[hint]
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    converted = tuple(for_pydantic(argument, seen) for argument in arguments)
    if converted == arguments:
        return hint
    if origin is types.UnionType:
        return functools.reduce(operator.or_, converted)
    return origin[converted if len(converted) > 1 else converted[0]]
