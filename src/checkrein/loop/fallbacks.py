"""Moves a run to another of its agent's models. Only the request is sent again, so no call is repeated."""

from .._base.errors import ProviderError
from ..types.events import FailedOver
from ..types.messages import Media
from ..types.summary import is_summary_run
from .config import AgentConfig
from .run import Run

_LONGEST_WAIT = 2.0


def _others(run: Run) -> dict[int, AgentConfig]:
    """The models that could take the request, by their places."""
    state = run.state
    if not run.agent.fallbacks:
        return {}
    asked = (message for message in state.conversation.messages if message.role == "user")
    media = [part for message in asked for part in message.content if isinstance(part, Media)]
    return {
        place: config
        for place, config in enumerate(run.agent.on_each_model)
        if place not in (state.fallback, *state.failed_models) and all(map(config.model.takes, media))
    }


def avoid_outage(run: Run) -> None:
    """Before a request: leave a model that other runs have found to be down, if another is up."""
    if run.agent.fallbacks and not run.state.retries and not run.config.health.admits():
        for place, config in _others(run).items():
            if config.health.admits():
                return run.note(FailedOver(config.model.name, f"{run.config.model.name} is down.", place))
    return None


def is_worth_waiting(run: Run, error: ProviderError, delay: float, released_usd: float) -> bool:
    """With another model at hand, an outage gets one quick retry, unless each try uses up some of a ceiling."""
    is_free = not run.state.requested or released_usd >= run.state.requested.reserved_usd
    return (
        error.kind != "transient" or (is_free and not run.state.retries and delay <= _LONGEST_WAIT) or not _others(run)
    )


def fail_over(run: Run, error: ProviderError) -> bool:
    """After a request has failed for good: move to the next model that has not failed at it, if there is one."""
    run.config.health.failed(error)
    if error.kind == "overflow" and run.parent and is_summary_run(run.id):  # It is asked for again in smaller pieces.
        return False
    for place, config in _others(run).items():
        run.note(FailedOver(config.model.name, f"{run.config.model.name} failed. {error}", place))
        return True
    return False
