"""Loads a package's public names on first use."""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any


def lazy_names(package: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of a package that lists its names in its module `_public`."""
    names = vars(sys.modules[package])

    def get(name: str) -> Any:
        # Python also asks here for submodules, and for special names.
        if name == "__all__" or not (name.startswith("_") or "." in name or find_spec(f"{package}.{name}")):
            public = {key: it for key, it in vars(import_module(f"{package}._public")).items() if key[0] != "_"}
            names.update(public, __all__=sorted(public))
        if name not in names:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return names[name]

    return get, lambda: get("__all__")
