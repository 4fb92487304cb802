"""What a function returns, as text and media for the model.

Arrays and tables are known by their methods, so that none of their libraries is imported.
"""

import dataclasses
import datetime
import json
from collections.abc import Iterable, Iterator, Sized
from types import NoneType, SimpleNamespace
from typing import Any

import pydantic_core

from ..types.messages import Media
from ..types.tools import ToolOutput
from .outcomes import failure

# How polars, Arrow, NumPy, tensors, SQLAlchemy, SciPy and xarray give all their values. The first that exists is used.
_EXPORTS = ("to_dicts", "to_pylist", "tolist", "to_list", "as_py", "_asdict", "toarray", "to_dict")
_SCALARS = frozenset({str, int, float, bool, NoneType})


class _Unfinished(Exception):
    """A lazy value, such as a generator or a cursor, raised before its end. Its error is the argument."""


def as_output(value: Any, name: str) -> ToolOutput:
    """Never raises. A call that returned has worked, unless it left work to a lazy value and that work fails."""
    if isinstance(value, str):
        return ToolOutput(str.__str__(value))
    try:
        if isinstance(value, Iterator):
            value = _read_to_end(value)
        items = value if isinstance(value, list | tuple) else [value]
        if media := tuple(item for item in items if isinstance(item, Media)):
            rest = (item for item in items if not isinstance(item, Media))
            return ToolOutput("\n".join(it if isinstance(it, str) else _as_json(it) for it in rest), media=media)
        return ToolOutput(_as_json(value))
    except _Unfinished as unfinished:
        return failure(name, unfinished.args[0])


def _read_to_end(items: Iterable[Any]) -> list[Any]:
    try:
        return list(items)
    except (Exception, SystemExit) as error:
        raise _Unfinished(error) from None


def _as_json(value: Any) -> str:
    try:
        value = value if isinstance(value, bytes) else _data(value)
        text = pydantic_core.to_json(value).decode()
    except _Unfinished:
        raise
    except Exception:  # It holds itself, or is not text.
        return _described(value)
    if "NaN" not in text and "Infinity" not in text:
        return text
    # JSON has neither word. NaN is how tables mark a missing value, and an infinity is kept as text.
    data = json.loads(text, parse_constant=lambda word: None if word == "NaN" else word)
    return pydantic_core.to_json(data).decode()


def _data(value: Any) -> Any:
    """The value as plain data. Each part is read once, since a generator has nothing to give a second time."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, dict):
        if _SCALARS.issuperset(map(type, [*value, *value.values()])):
            return value
        return {key if type(key) is str else _key(key): _data(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return value if _SCALARS.issuperset(map(type, value)) else [_data(item) for item in value]
    if isinstance(value, Iterator):
        return _data(_read_to_end(value))
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="backslashreplace")
    if isinstance(value, datetime.datetime) and value != value:  # This is pandas' missing time.
        return None
    try:
        if hasattr(type(value), "__pydantic_serializer__"):
            return _from_model(value)
        if dataclasses.is_dataclass(type(value)):
            return _data({field.name: getattr(value, field.name) for field in dataclasses.fields(value)})
        return pydantic_core.to_jsonable_python(value, fallback=lambda item: _data(_plain(item)))
    except _Unfinished, RecursionError:
        raise
    except Exception:  # One odd object must not cost the model the data around it.
        return _described(value)


def _key(key: Any) -> Any:
    if isinstance(key, tuple):
        return tuple(map(_key, key))
    return data if isinstance(data := _data(key), str | int | float) else str(key)


def _described(value: Any) -> str:
    try:
        return repr(value)
    except Exception:
        return object.__repr__(value)


def _from_model(model: Any) -> Any:
    """As the model writes itself in JSON, or field by field if pydantic fails on one, as it does on binary bytes."""
    dump = model.__pydantic_serializer__.to_python
    try:
        return dump(model, mode="json", by_alias=True, fallback=_data)
    except _Unfinished:
        raise
    except Exception as error:
        if _holds_iterator(fields := dump(model, by_alias=True, warnings=False)):
            raise _Unfinished(error) from None
        return _data(fields)


def _holds_iterator(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_holds_iterator, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Iterator)


def _plain(value: Any) -> Any:
    """One step from an object that pydantic does not know towards plain data."""
    if type(value).__name__ == "NAType":
        return None
    if hasattr(value, "iloc"):
        return _from_pandas(value)
    if names := getattr(dtype := getattr(value, "dtype", None), "names", None):
        return list(value) if value.ndim else {name: value[name] for name in names}
    if getattr(dtype, "kind", None) in ("M", "m") and hasattr(dtype, "isbuiltin"):
        # `tolist` would give NumPy's times in nanoseconds as bare integers.
        return list(value) if value.ndim else None if str(value) == "NaT" else str(value)
    for name in _EXPORTS:
        if callable(export := getattr(value, name, None)) and type(data := export()) is not type(value):
            return data
    if isinstance(value, SimpleNamespace):
        return vars(value)
    if fields := getattr(value, "__attrs_attrs__", None):
        return {field.name: getattr(value, field.name) for field in fields if field.repr}
    if names := getattr(value, "__struct_fields__", None):
        return {name: getattr(value, name) for name in names}
    if hasattr(value, "keys"):  # As a database's row has.
        return dict(value)
    # A query set has a length, and a paginator has nothing to show but its items.
    has_items = isinstance(value, Sized) or repr(value) == object.__repr__(value)
    if has_items and isinstance(value, Iterable) and not isinstance(value, range):
        return _read_to_end(value)
    return str(value)


def _from_pandas(table: Any) -> Any:
    """A frame as records, and a series as a list or by label. The index is left out only if it just counts the rows."""
    index = table.index
    labelled = any(name is not None for name in index.names) or index.tolist() != list(range(len(index)))
    if table.ndim == 1:
        if not labelled:
            return table.tolist()
        if index.is_unique and index.nlevels == 1 and not index.hasnans:
            return dict(table.items())
        table = table.to_frame()
    if labelled:
        table = table.reset_index(allow_duplicates=True)
    rows = table.itertuples(index=False, name=None)
    if not table.columns.is_unique:  # Records would keep only one of the columns that share a name.
        return {"columns": table.columns.tolist(), "rows": list(rows)}
    names = [".".join(filter(None, map(str, name))) if isinstance(name, tuple) else name for name in table.columns]
    return [dict(zip(names, row, strict=True)) for row in rows]
