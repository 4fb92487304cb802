"""Agents as tools. A child runs in the same loop, and spends its parents' budgets."""

from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any, cast

import msgspec

from .._base.errors import LimitHit, Pause, ProviderError, SetupError
from .._base.json_schema import JsonSchema
from ..answer.completion import Completion
from ..answer.output import InvalidAnswer, OutputType, nested
from ..answer.output_tool import OutputTool
from ..tools.base import InvalidArguments, PreparedCall, Tool
from ..tools.context import current_call
from ..tools.function import FunctionOptions
from ..tools.results import as_output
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

    typed = None if options.input is None else _input_type(name, options.input)
    is_wrapped = bool(typed and typed.schema.get("type") != "object")

    async def delegate(prompt: str) -> ToolOutput:
        return await _run_child(_caller().config.sub_agents[name], prompt, {}, is_answer=options.ends_run)

    def prepare(arguments: dict[str, Any]) -> PreparedCall:
        if not typed:
            return partial(delegate, arguments["prompt"])
        try:
            value = typed.validate(arguments["input"] if is_wrapped else arguments)
        except InvalidAnswer as error:
            raise InvalidArguments(str(error)) from None
        if isinstance(value, str) and not value.strip():
            raise InvalidArguments("input is blank.")
        return partial(delegate, as_output(value, name).text)

    if typed and is_wrapped:
        inner, definitions = nested(typed.schema, "input")
        schema = _object({"input": inner}, "input") | definitions
    else:
        schema = typed.schema if typed else _object({"prompt": _PROMPT}, "prompt")
    return Tool(
        name,
        options.description or "Hand a task to another agent, and get its answer.",
        schema,
        # The type's own validators decide what it accepts, so the schema only asks for the envelope.
        checker=JsonSchema((_object({"input": {}}, "input") if is_wrapped else {}) if typed else schema),
        prepare=prepare,
        timeout=options.timeout if "timeout" in options.model_fields_set else None,
        idempotent=options.idempotent,
        ask=options.ask,
        when=options.when,
        labels=options.labels,
        ends_run=options.ends_run,
        delegates=True,
    )


def _input_type(name: str, given: Any) -> OutputType:
    try:
        return OutputType(given)
    except SetupError as error:
        raise SetupError(f"The input of {name} {str(error).removeprefix('output ')}") from None


def spawn_tool(depth_limit: int) -> Tool:
    """The built-in that starts a copy of the calling agent. It is offered while there is a level left for one."""
    return Tool(
        "spawn_agent",
        "Start an agent with your tools on a part of the task, and get its answer.",
        _object(_SPAWN_PROPERTIES, "prompt"),
        prepare=lambda arguments: partial(_spawn, arguments),
        when=lambda run: (cast(Run, run.recorder).depth_left if run.recorder else depth_limit) > 1,
        timeout=None,
        delegates=True,
        built_in=True,
    )


def _caller() -> Run:
    return cast(Run, current_call()[0])


def _object(properties: dict[str, Any], required: str) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": [required], "additionalProperties": False}


async def _spawn(arguments: dict[str, Any]) -> ToolOutput:
    """A copy of the calling agent that answers in plain text. Its parent's limits bind it, so it needs none."""
    parent = _caller().agent
    limits = [int(arguments.get("max_turns", 0)), parent.settings.turn_limit]
    turns = min(filter(None, limits), default=None)
    choice = "auto" if parent.settings.chosen_tool else parent.settings.tool_choice  # The copy may lack that tool.
    settings = parent.settings.model_copy(update={"max_turns": turns, "limits": Limits(), "tool_choice": choice})
    tools = {name: tool for name, tool in parent.tools.items() if not tool.hands_to}
    config = replace(
        parent, settings=settings, tools=tools, team={}, output_tool=OutputTool(Completion(mode="natural"), None)
    )
    # The context is the model's own text, so it goes in the prompt: it must not outrank the system prompt.
    prompt = "\n\n".join(filter(None, [arguments.get("context"), arguments["prompt"]]))
    return await _run_child(config, prompt, {"child_task_id": arguments.get("task_id")})


async def _run_child(config: AgentConfig, prompt: str, about: dict[str, Any], *, is_answer: bool = False) -> ToolOutput:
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
    if is_answer and result.ok:
        return ToolOutput(result.text)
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
