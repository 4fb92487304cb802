"""Runs on Temporal workers. Temporal decides where and when a run goes on; the journal holds all that it is."""

from .._base.errors import needs_extra

# A workflow's sandbox imports this afresh for each run, and must not get the whole loop with it.
lazy from .client import TemporalAgent
lazy from .worker import serve

with needs_extra("Temporal"):
    from .workflow import Outcome, run_agent

__all__ = ["Outcome", "TemporalAgent", "run_agent", "serve"]
