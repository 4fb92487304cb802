"""Reads type hints: in the form that pydantic takes, and for the text that describes them."""

import functools
import inspect
import operator
import sys
import types
import typing
from typing import Any

import pydantic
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


def annotated_text(hint: Any, aliases_seen: tuple[Any, ...] = ()) -> str:
    """The strings and `Doc`s in a hint's `Annotated`, however deep in unions, containers and aliases."""
    if type(hint).__name__ == "TypeAliasType":
        return "" if hint in aliases_seen else annotated_text(hint.__value__, (*aliases_seen, hint))
    notes = [getattr(note, "documentation", note) for note in getattr(hint, "__metadata__", ())]
    arguments = [hint.__origin__] if notes else typing.get_args(hint)
    texts = [*(annotated_text(it, aliases_seen) for it in arguments), *(it for it in notes if isinstance(it, str))]
    return " ".join(dict.fromkeys(filter(None, map(inspect.cleandoc, texts))))


def field_hints(cls: Any) -> dict[str, Any]:
    """The hint of each field of a model, dataclass or TypedDict, with its `Annotated`."""
    fields: dict[str, pydantic.fields.FieldInfo] | None = getattr(cls, "__pydantic_fields__", None)
    if fields is not None:
        return {name: field.rebuild_annotation() for name, field in fields.items()}
    try:
        return typing.get_type_hints(cls, include_extras=True)
    except (NameError, TypeError):  # Pydantic can resolve the names of a local scope, and `typing` cannot.
        return dict(getattr(cls, "__annotations__", {}))
