"""Refuses a rule that could never apply, since its author believes that something is guarded."""

import fnmatch
from collections.abc import Collection, Iterator

from .._base.errors import SetupError, did_you_mean
from .._base.text import portable_name
from ..rules.facts import names_of
from ..rules.quota import Quota
from ..rules.rule import Rule
from ..servers.mcp.settings import MCPSettings
from ..tools.base import Tool
from .config import AgentConfig


def refuse_idle_rules(config: AgentConfig, opened: Collection[Tool] | None = None) -> None:
    """`opened` are the tools of a run. Before there is one, only names that the settings give are known."""
    if opened is not None and not config.all_toolsets:  # All was known, and checked, when the agent was built.
        return
    agents = [agent for _, agent in config.with_sub_agents()]
    tools = [*(tool for agent in agents for tool in agent.tools.values()), *(opened or ())]
    names = {name for tool in tools for name in names_of(tool)}
    for agent in agents:
        listed = {tool.server for tool in opened or ()} if agent is config else set()
        unlisted = list(_unlisted_names(agent, listed))
        if "*" in unlisted:
            return
        names.update(unlisted)
    for place, rule in enumerate(config.settings.rules):
        for pattern in rule.tool:
            if not fnmatch.filter(names, pattern):
                words = f"rules: {pattern!r} matches no tool.{_fix_for(pattern, names)}"
                raise SetupError(words, setting=("rules", place, "tool"))
        bound = [tool for tool in tools if rule.binds(names_of(tool))]
        is_closed = (
            bound and all(tool.validated for tool in bound) and not rule.binds(names - {it.name for it in bound})
        )
        read = rule.expression.arguments if isinstance(rule, Rule) and rule.expression else frozenset()
        if isinstance(rule, Quota) and rule.sum:
            read = frozenset([rule.sum])
        if is_closed:
            known = {name for tool in bound for name in tool.parameters}
            for name in sorted(read - known):
                raise SetupError(
                    f"rules: {' and '.join(rule.tool)} has no argument {name!r}.{did_you_mean(name, known)}",
                    setting=("rules", place, "when" if isinstance(rule, Rule) else "sum"),
                )


def _fix_for(pattern: str, names: Collection[str]) -> str:
    if "," in pattern:
        return f" Several names go in a list: [{pattern}]."
    if fnmatch.filter(names, lower := pattern.lower().removeprefix("nika:")):
        return f" Did you mean {lower!r}?"
    return did_you_mean(pattern, names)


def _unlisted_names(agent: AgentConfig, listed: set[str | None]) -> Iterator[str]:
    """The tools of servers and toolsets that have not been asked for them; "*" if they could be any."""
    yield from ("*" for toolset in agent.toolsets if toolset.name not in listed)
    for server in (it for it in agent.servers.servers if it.name not in listed):
        own = server.settings
        for name in (*own.allow, *own.ask) if isinstance(own, MCPSettings) else (server.name,):
            yield from (name, portable_name(name), portable_name(f"{server.name}_{name}"))
