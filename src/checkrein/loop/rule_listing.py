"""Lists each tool with the rules that bind it."""

from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

from ..rules.facts import names_of
from ..rules.rule import BaseRule
from ..tools.base import Tool
from ..tools.context import RunContext
from ..types.tools import ToolSpec
from .config import AgentConfig
from .rule_targets import refuse_idle_rules


class BoundTool(NamedTuple):
    """A tool, and the rules and quotas that its calls must pass."""

    agent: str
    """The sub-agent or handoff target that has it, such as `billing/clerk`. Empty for the agent's own."""
    tool: ToolSpec
    rules: list[BaseRule]


async def bound_tools(
    config: AgentConfig, run: RunContext, path: str = "", above: Sequence[BaseRule] = ()
) -> AsyncIterator[BoundTool]:
    """Those of this agent, and then those of each agent below it."""
    rules = list({id(rule): rule for rule in (*config.settings.rules, *above)}.values())
    async with config.open_tools(run) as opened:
        if not path:
            refuse_idle_rules(config, opened.tools.values())
        tools: list[ToolSpec] = [*opened.offered(run).values(), *filter(None, [config.output_tool.tool])]
    for tool in tools:
        names = names_of(tool) if isinstance(tool, Tool) and tool.name in opened.tools else ()
        yield BoundTool(path.removesuffix("/"), tool, [rule for rule in rules if rule.binds(names)])
    for name, below in (*config.sub_agents.items(), *config.team.items()):
        async for bound in bound_tools(below, run, f"{path}{name}/", rules):
            yield bound
