"""Puts retries, failovers and denials in the standard log.

A line holds only ids and the names of models, tools and servers. An event's reason may quote a prompt, a provider or
a person, so it stays in the event.
"""

import logging
from collections.abc import Callable

from ..types import events as e

_log = logging.getLogger("checkrein")


def log_event(run_id: str, event: e.Recorded, is_tool: Callable[[str], bool] = lambda _: False) -> None:
    """Log the event, if it is one that an operator should hear of."""
    match event:
        case e.RequestRetried():
            words = f"a model request failed ({event.kind}), and is tried again in {event.delay:.1f} s"
        case e.FailedOver():
            words = f"failed over to {event.model}"
        case e.ToolFinished(outcome="not_run"):
            # A name that no tool has is only text that the model wrote.
            words = (
                f"the call {event.call_id} of {event.name if is_tool(event.name) else 'an unknown tool'} was refused"
            )
        case e.EndpointObserved(allowed=False):
            words = f"the gate denied the server {event.server!r}"
        case e.ToolWithheld():
            words = f"the tool {event.name} is withheld"
        case e.ApprovalDecided(approved=False):
            words = f"{event.call_id} expired" if event.expired else f"a person denied {event.call_id}"
        case _:
            return
    _log.warning("Run %r: %s.", run_id, words, extra={"run_id": run_id, "run_event": type(event).__name__})


def repeats_an_event(record: logging.LogRecord) -> bool:
    """Whether a reader of the run's events has been told this already."""
    return hasattr(record, "run_event")
