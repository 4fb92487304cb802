"""Imports the agent that `module:attr` or `script.py:attr` names."""

import importlib
import os
import runpy
import sys
from typing import Any

from .._base.concurrency import setting
from .._base.errors import SetupError
from ..journal.origin import loading_agent


def import_agent(source: str) -> Any:
    where, _, name = source.rpartition(":")
    sys.path.insert(0, os.path.dirname(os.path.abspath(where)) if where.endswith(".py") else os.getcwd())
    try:
        with setting(loading_agent, True):
            names = runpy.run_path(where) if where.endswith(".py") else vars(importlib.import_module(where))
    except Exception as error:
        raise SetupError(f"Cannot load the agent {source}: {type(error).__name__}: {error}") from None
    if not hasattr(type(names.get(name)), "_as_sub_agent"):  # `Agent` is in the layer above.
        raise SetupError(f"{where} has no Agent named {name!r}.")
    return names[name]
