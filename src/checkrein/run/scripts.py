"""Puts mock models back where they were in their scripts when a run resumes."""

from collections import Counter

from ..events import ModelResponded, RequestRetried, RunResumed
from ..providers.mock import Mock, MockModel
from .context import Run
from .plan import Plan
from .state import State


def wind_scripts(run: Run) -> None:
    used = _replies_used(run.plan, run.state)
    if isinstance(model := run.plan.model, MockModel):
        used[model.mock] += sum(message.provider == "mock" for message in run.state.conversation.before_prompt)
    for mock, count in used.items():
        mock.skip(run.family.thread, count)


def _replies_used(plan: Plan, state: State) -> Counter[Mock]:
    used = Counter[Mock]()
    if isinstance(plan.model, MockModel):
        used[plan.model.mock] = state.turns - state.was_cut_by_limit + _failures_overcome(state)
    for run_id, child in state.children.items():
        call = state.started_calls.get(run_id.rpartition("/")[2])
        used += _replies_used(plan.sub_agents.get(call.name, plan) if call else plan, child)
    return used


def _failures_overcome(state: State) -> int:
    overcome = pending = 0
    for event in state.events:
        pending += isinstance(event, RequestRetried)
        if isinstance(event, ModelResponded | RunResumed):
            overcome, pending = overcome + pending * isinstance(event, ModelResponded), 0
    return overcome
