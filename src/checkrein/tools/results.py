"""What a function returns, as text and media for the model.

Arrays and tables are known by their methods, so that none of their libraries is imported.
"""

import dataclasses
import datetime
import json
from collections.abc import Collection, Mapping
from typing import Any

import pydantic
import pydantic_core

from ..types.messages import Media
from ..types.tools import ToolOutput

# How polars, Arrow, NumPy, tensors, SQLAlchemy, SciPy and xarray give all their values. The first that exists is used.
_EXPORTS = ("to_dicts", "to_pylist", "tolist", "to_list", "as_py", "_asdict", "toarray", "to_dict")


def as_output(value: Any) -> ToolOutput:
    """Never raises: the call worked, so it must not be reported as failed."""
    if isinstance(value, str):
        return ToolOutput(str.__str__(value))
    items = value if isinstance(value, list | tuple) else [value]
    if media := tuple(item for item in items if isinstance(item, Media)):
        texts = (as_output(item).text for item in items if not isinstance(item, Media))
        return ToolOutput("\n".join(texts), media=media)
    try:
        return ToolOutput(_as_json(value))
    except Exception:
        return ToolOutput(repr(value))


def _as_json(value: Any) -> str:
    try:
        text = pydantic_core.to_json(value, fallback=_plain).decode()
    except pydantic_core.PydanticSerializationError:
        if isinstance(value, bytes):
            raise
        text = pydantic_core.to_json(_repaired(value), fallback=lambda item: _repaired(_plain(item))).decode()
    if "NaN" not in text and "Infinity" not in text:
        return text
    # JSON has neither word. NaN is how tables mark a missing value, and an infinity is kept as text.
    data = json.loads(text, parse_constant=lambda word: None if word == "NaN" else word)
    return pydantic_core.to_json(data).decode()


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
    if hasattr(value, "keys"):  # As a database's row has.
        return dict(value)
    return list(value) if isinstance(value, Collection) and not isinstance(value, range) else str(value)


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


def _repaired(value: Any) -> Any:
    """The value without what pydantic knows by its class and fails on: binary bytes, and pandas' missing time."""
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="backslashreplace")
    if isinstance(value, datetime.datetime) and value != value:
        return None
    if isinstance(value, pydantic.BaseModel):
        value = value.model_dump(by_alias=True, warnings=False)
    elif dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {_repaired(key) if isinstance(key, bytes) else key: _repaired(item) for key, item in value.items()}
    return [_repaired(item) for item in value] if isinstance(value, list | tuple | set | frozenset) else value
