"""What makes an agent the same agent: all that shapes its conversation, and none of its limits, keys or addresses."""

from typing import TYPE_CHECKING, Any

import msgspec

from .providers.portable import digest

if TYPE_CHECKING:
    from .run.plan import Plan

_FIRST_LIMITS = ("max_turns", "max_tokens", "max_cost_usd", "max_duration_secs")


def identify(plan: "Plan") -> dict[str, str]:
    """A digest of each part, so that a conflict can say which differs."""
    finishing = plan.finishing.tool
    parts: dict[str, Any] = {
        "model": plan.model.name,
        "system prompt": plan.system,
        "set of tools": sorted([tool.name, tool.schema] for tool in plan.pool.local_tools().values()),
        "set of servers": sorted(server.name for server in plan.pool.servers),
        "set of sub-agents": {name: agent.identity for name, agent in plan.sub_agents.items()},
        "way to finish": [plan.finishing.completion.mode, finishing and [finishing.name, finishing.schema]],
        "set of guardrails": [guard.rule.name for guard in plan.guards],
        "root folder": plan.root,
    }
    return _digests(parts)


def safeguards(plan: "Plan") -> dict[str, str]:
    """These may change while a run is saved, but one who submits a run relies on the worker having the same."""
    tools, servers = plan.pool.local_tools().values(), plan.pool.servers
    asking = [
        sorted(tool.name for tool in tools if tool.ask),
        {it.name: getattr(it.settings, "ask", ()) for it in servers},
    ]
    # Runs that format 1 queued hashed its four limits, each as 0 when unset, and no other.
    limits = {name: value for name, value in plan.settings.limits.model_dump().items() if value is not None}
    nothing_to_spend = sorted(name for name in _FIRST_LIMITS if limits.get(name) == 0)
    parts = [dict.fromkeys(_FIRST_LIMITS, 0) | limits, plan.settings.turn_limit]
    return _digests({"set of limits": parts + nothing_to_spend, "`ask`": asking})


def _digests(parts: dict[str, Any]) -> dict[str, str]:
    return {name: digest(msgspec.json.encode(value, order="sorted").decode(), 16) for name, value in parts.items()}
