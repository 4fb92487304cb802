"""Reads type hints, and the text that describes them."""

import inspect
import typing
from annotationlib import Format, get_annotations
from collections.abc import Callable
from typing import Any

import pydantic


def annotated_text(hint: Any, aliases_seen: tuple[Any, ...] = ()) -> str:
    """The strings and `Doc`s in a hint's `Annotated`, however deep in unions, containers and aliases."""
    if isinstance(hint, typing.TypeAliasType):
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
    except NameError, TypeError:  # Pydantic can resolve the names of a local scope, and `typing` cannot.
        return get_annotations(cls, format=Format.FORWARDREF)


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """A hint may name a type that was imported only for type checkers. It is then a `ForwardRef`."""
    return list(inspect.signature(function, annotation_format=Format.FORWARDREF).parameters.values())
