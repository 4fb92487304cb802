"""Runs on Temporal workers. Temporal decides where and when a run goes on; the journal holds all that it is."""

from typing import TYPE_CHECKING

from .._base.errors import needs_extra
from .._base.lazy import lazy_names

with needs_extra("Temporal"):
    from .workflow import Outcome as Outcome
    from .workflow import run_agent as run_agent

if TYPE_CHECKING:
    from ._public import *  # noqa: F403
else:  # A workflow's sandbox imports this afresh for each run, and must not get the whole loop with it.
    __getattr__, __dir__ = lazy_names(__name__)
