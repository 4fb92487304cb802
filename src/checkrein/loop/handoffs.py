"""Handoffs: a tool passes the conversation to another agent, which goes on in the same run."""

from functools import partial
from itertools import takewhile
from typing import cast

from .._base.errors import SetupError, did_you_mean
from .._base.text import portable_name
from ..tools.base import Tool
from ..tools.context import current_call
from ..tools.function import FunctionOptions
from ..types.tools import ToolOutput
from .config import AgentConfig
from .run import Run


def handoff_tool(agent: str, about: str | None, options: FunctionOptions) -> Tool:
    if unfit := options.given.keys() - {"description", "ask", "when"}:
        raise SetupError(f"A handoff takes `description`, `ask` and `when`, but not `{min(unfit)}`.")
    words = " ".join(filter(None, [f"Hand the conversation over to the agent {agent}.", about]))
    return Tool(
        portable_name(f"transfer_to_{agent}"),
        options.description or words,
        {"type": "object", "properties": {}},
        prepare=lambda _: partial(_transfer, agent),
        idempotent=True,
        ask=options.ask,
        when=options.when,
        hands_to=agent,
    )


async def _transfer(agent: str) -> ToolOutput:
    """The loop makes the change once the turn's other calls have finished, under the agent that asked for them."""
    recorder, own = current_call()
    state, tools = recorder.state, cast(Run, recorder).tools.tools
    for asked in state.response.tool_calls if state.response else ():
        if asked.name == state.started.finishing_tool or ((tool := tools.get(asked.name)) and tool.ends_run):
            return ToolOutput(f"The conversation has not passed on, since {asked.name} ends the run.", "error")
    # Calls are kept in the order in which they began, so the first to pass its checks is the one that counts.
    for call in takewhile(lambda call: call.call_id != own.id, state.started_calls.values()):
        is_of_this_turn = call.call_id in state.results or call.call_id in state.conversation.open_calls
        if is_of_this_turn and (tool := tools.get(call.name)) and tool.hands_to:
            return ToolOutput(f"The conversation is already going to {tool.hands_to}.", "error")
    return ToolOutput(f"The conversation has passed to {agent}. You are now that agent; go on with the user's request.")


def refuse_unknown_agents(config: AgentConfig) -> None:
    """A handoff may be only a name, since an agent cannot hold one that is built after it."""
    known = [*config.team, *filter(None, [config.settings.name])]
    for agent in (config, *config.team.values()):
        for name in (tool.hands_to for tool in agent.tools.values() if tool.hands_to and tool.hands_to not in known):
            raise SetupError(
                f"`handoffs` names {name!r}, which is not this agent or one that it hands off to."
                f"{did_you_mean(name, known)}"
            )
