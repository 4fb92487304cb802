"""Agents as tools. A child runs in the same loop, and spends its parents' budgets."""

from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec

from ..answer.completion import Completion
from ..answer.finishing import Finishing
from ..errors import ProviderError
from ..events import LimitReached, ToolStarted
from ..messages import Outcome
from ..run.budget import LimitHit
from ..run.context import Run, current_call
from ..run.loop import execute
from ..run.plan import SPAWN, Plan
from ..run.waits import Pause
from ..schemas import Schema
from ..settings import Limits
from .base import Returned, Tool
from .function import FunctionOptions

_PROMPT = {"type": "string", "pattern": r"\S", "description": "The whole task. The agent sees nothing else."}
_SPAWN_PROPERTIES = {
    "prompt": _PROMPT,
    "task_id": {"type": "string", "description": "A short name for the task."},
    "context": {"type": "string", "description": "Background that the agent needs."},
    "max_turns": {"type": "integer", "minimum": 1, "maximum": 100},
}


def agent_tool(plan: Plan, options: FunctionOptions) -> Tool:
    async def delegate(arguments: dict[str, Any]) -> Returned:
        return await _run_child(plan, arguments["prompt"], {})

    return _tool(
        options.name or "agent",
        options.description or "Hand a task to another agent, and get its answer.",
        {"prompt": _PROMPT},
        prepare=lambda arguments: partial(delegate, arguments),
        timeout=options.timeout if "timeout" in options.model_fields_set else None,
        idempotent=options.idempotent,
        ask=options.ask,
    )


def spawn_tool() -> Tool:
    description = "Start an agent with your tools on a part of the task, and get its answer."
    return _tool(
        SPAWN, description, _SPAWN_PROPERTIES, prepare=lambda it: partial(_spawn, it), timeout=None, built_in=True
    )


def _tool(name: str, description: str, properties: dict[str, Any], **options: Any) -> Tool:
    schema = {"type": "object", "properties": properties, "required": ["prompt"], "additionalProperties": False}
    return Tool(name, description, schema, checker=Schema(schema), delegates=True, **options)


async def _spawn(arguments: dict[str, Any]) -> Returned:
    """A copy of the calling agent that answers in plain text. Its parent's limits bind it, so it needs none."""
    parent = current_call.get().run.plan
    limits = [int(arguments.get("max_turns", 0)), parent.settings.turn_limit]
    turns = min(filter(None, limits), default=None)
    settings = parent.settings.model_copy(update={"max_turns": turns, "limits": Limits()})
    plan = replace(parent, settings=settings, finishing=Finishing(Completion(mode="natural"), None))
    # The context is the model's own text, so it goes in the prompt: it must not outrank the system prompt.
    prompt = "\n\n".join(filter(None, [arguments.get("context"), arguments["prompt"]]))
    return await _run_child(plan, prompt, {"child_task_id": arguments.get("task_id")})


async def _run_child(plan: Plan, prompt: str, about: dict[str, Any]) -> Returned:
    run, call = current_call.get()
    child = run.child(plan, prompt, call.id)
    try:
        result = await execute(child)
    except ProviderError:
        result = child.result()
    if result.status == "paused":
        raise Pause("sub_agent", result.reason)
    if run.family.log or run.family.stand_in:
        _stop_at_a_limit_above(child)
    # Only the first line of a reason: the rest may be a diff of text that the model must not see.
    report = {
        **about,
        "status": result.status,
        **({"result": result.text} if result.ok else {"reason": result.reason.partition("\n")[0]}),
        "depth": len(child.lineage),
        "turns": result.turns,
        "total_tokens": result.usage.total_tokens,
    }
    outcome: Outcome = "ok" if result.ok else "error"
    started = [event.innermost for event in result.events]
    if not result.ok and (effects := [it.name for it in started if isinstance(it, ToolStarted) and not it.idempotent]):
        # Handing it the same task again would repeat these.
        outcome, report["calls_already_made"] = "unknown", Counter(effects)
    return Returned(msgspec.json.encode(report).decode(), outcome)


def _stop_at_a_limit_above(child: Run) -> None:
    """The call stays open, so that under a higher limit the child goes on from where it was."""
    reached, own = child.state.events[-2], child.plan.settings.limits
    unset = {
        "tokens": own.max_tokens is None,
        "cost": own.max_cost_usd is None,
        "requests": "max_requests" not in own.model_fields_set,
    }
    if isinstance(reached, LimitReached) and unset.get(reached.limit):
        raise LimitHit(reached.limit, reached.reason)
