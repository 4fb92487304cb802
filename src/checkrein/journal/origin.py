"""Where an agent was defined, so that another process can build it again. The journal holds no settings."""

import contextvars
import importlib
import os
import runpy
import sys
from pathlib import Path
from typing import Any

from ..errors import SetupError

loading_agent = contextvars.ContextVar("loading_agent", default=False)


def defining_module() -> str | None:
    """The module whose top level is running, and so may be about to give a new agent a name."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return frame.f_globals.get("__name__")


def name_in_module(module_name: str | None, plan: object) -> str | None:
    module = sys.modules.get(module_name or "")
    for name, value in list(vars(module).items()) if module else ():
        if type(value).__name__ == "Agent" and getattr(value, "_plan", None) is plan:
            if module_name != "__main__":
                return f"{module_name}:{name}"
            if spec := getattr(module, "__spec__", None):
                return f"{spec.name}:{name}"
            return f"{os.path.abspath(file)}:{name}" if (file := getattr(module, "__file__", None)) else None
    return None


def is_python_name(source: str) -> bool:
    return source.rpartition(":")[2].isidentifier() and ":" in source and not Path(source).exists()


def import_agent(source: str) -> Any:
    """The object that `module:attr` or `script.py:attr` names."""
    where, _, name = source.rpartition(":")
    token = loading_agent.set(True)
    sys.path.insert(0, os.path.dirname(os.path.abspath(where)) if where.endswith(".py") else os.getcwd())
    try:
        names = runpy.run_path(where) if where.endswith(".py") else vars(importlib.import_module(where))
    except Exception as error:
        raise SetupError(f"Cannot load the agent {source}: {type(error).__name__}: {error}") from None
    finally:
        loading_agent.reset(token)
    if not hasattr(names.get(name), "_plan"):
        raise SetupError(f"{where} has no Agent named {name!r}.")
    return names[name]
