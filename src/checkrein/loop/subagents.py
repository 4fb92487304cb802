"""Agents as tools. A child runs in the same loop, and spends its parents' budgets."""

from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any, cast

import msgspec

from .._base.errors import LimitHit, Pause, ProviderError
from .._base.json_schema import JsonSchema
from ..answer.completion import Completion
from ..answer.output_tool import OutputTool
from ..tools.base import Tool
from ..tools.context import current_call
from ..tools.function import FunctionOptions
from ..types.events import LimitReached, ToolStarted
from ..types.messages import CallOutcome
from ..types.tools import ToolOutput
from .config import AgentConfig
from .loop import execute
from .run import Run
from .settings import Limits

_PROMPT = {"type": "string", "pattern": r"\S", "description": "The whole task. The agent sees nothing else."}
_SPAWN_PROPERTIES = {
    "prompt": _PROMPT,
    "task_id": {"type": "string", "description": "A short name for the task."},
    "context": {"type": "string", "description": "Background that the agent needs."},
    "max_turns": {"type": "integer", "minimum": 1, "maximum": 100},
}


def agent_tool(options: FunctionOptions) -> Tool:
    """The tool that runs the sub-agent of the same name."""
    name = options.name or "agent"

    async def delegate(arguments: dict[str, Any]) -> ToolOutput:
        return await _run_child(_caller().config.sub_agents[name], arguments["prompt"], {})

    return _tool(
        name,
        options.description or "Hand a task to another agent, and get its answer.",
        {"prompt": _PROMPT},
        prepare=lambda arguments: partial(delegate, arguments),
        timeout=options.timeout if "timeout" in options.model_fields_set else None,
        idempotent=options.idempotent,
        ask=options.ask,
    )


def spawn_tool(depth_limit: int) -> Tool:
    """The built-in that starts a copy of the calling agent. It is offered while there is a level left for one."""
    return _tool(
        "spawn_agent",
        "Start an agent with your tools on a part of the task, and get its answer.",
        _SPAWN_PROPERTIES,
        prepare=lambda arguments: partial(_spawn, arguments),
        when=lambda run: (cast(Run, run.recorder).depth_left if run.recorder else depth_limit) > 1,
        timeout=None,
        built_in=True,
    )


def _caller() -> Run:
    return cast(Run, current_call()[0])


def _tool(name: str, description: str, properties: dict[str, Any], **options: Any) -> Tool:
    schema = {"type": "object", "properties": properties, "required": ["prompt"], "additionalProperties": False}
    return Tool(name, description, schema, checker=JsonSchema(schema), delegates=True, **options)


async def _spawn(arguments: dict[str, Any]) -> ToolOutput:
    """A copy of the calling agent that answers in plain text. Its parent's limits bind it, so it needs none."""
    parent = _caller().config
    limits = [int(arguments.get("max_turns", 0)), parent.settings.turn_limit]
    turns = min(filter(None, limits), default=None)
    settings = parent.settings.model_copy(update={"max_turns": turns, "limits": Limits()})
    config = replace(parent, settings=settings, output_tool=OutputTool(Completion(mode="natural"), None))
    # The context is the model's own text, so it goes in the prompt: it must not outrank the system prompt.
    prompt = "\n\n".join(filter(None, [arguments.get("context"), arguments["prompt"]]))
    return await _run_child(config, prompt, {"child_task_id": arguments.get("task_id")})


async def _run_child(config: AgentConfig, prompt: str, about: dict[str, Any]) -> ToolOutput:
    run = _caller()
    child = run.child(config, prompt, current_call()[1].id)
    try:
        result = await execute(child)
    except ProviderError:
        result = child.result()
    if result.status == "paused":
        raise Pause("sub_agent", result.reason)
    if run.shared.log.can_pause:
        _stop_at_a_limit_above(child)
    # Only the first line of a reason: the rest may be a diff of text that the model must not see.
    report = {
        **about,
        "status": result.status,
        **({"result": result.text} if result.ok else {"reason": result.reason.partition("\n")[0]}),
        "depth": child.id[len(run.root.id) :].count("/") + 1,
        "turns": result.turns,
        "total_tokens": result.usage.total_tokens,
    }
    outcome: CallOutcome = "ok" if result.ok else "error"
    started = [event.innermost for event in result.events]
    if not result.ok and (effects := [it.name for it in started if isinstance(it, ToolStarted) and not it.idempotent]):
        # Handing it the same task again would repeat these.
        outcome, report["calls_already_made"] = "unknown", Counter(effects)
    return ToolOutput(msgspec.json.encode(report).decode(), outcome)


def _stop_at_a_limit_above(child: Run) -> None:
    """The call stays open, so that under a higher limit the child goes on from where it was."""
    reached, own = child.state.stopped_by, child.config.settings.limits
    unset = {
        "tokens": own.max_tokens is None,
        "cost": own.max_cost_usd is None,
        "requests": "max_requests" not in own.model_fields_set,
    }
    if isinstance(reached, LimitReached) and unset.get(reached.limit):
        raise LimitHit(reached.limit, reached.reason)
