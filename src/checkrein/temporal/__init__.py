"""Runs on Temporal workers. Temporal decides where and when a run goes on; the journal holds all that it is."""

import importlib
from typing import TYPE_CHECKING

from ..errors import needs_extra

with needs_extra("Temporal"):
    import temporalio  # noqa: F401

_HOMES = {"TemporalAgent": "client", "serve": "worker", "Outcome": "workflow", "run_agent": "workflow"}
__all__ = ["Outcome", "TemporalAgent", "run_agent", "serve"]

if TYPE_CHECKING:
    from .client import TemporalAgent
    from .worker import serve
    from .workflow import Outcome, run_agent
else:

    def __getattr__(name):
        """A workflow's sandbox imports this afresh for each run, and must not get the whole loop with it."""
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
