"""What makes an agent the same agent: all that shapes its conversation, and none of its limits, keys or addresses."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from .events import Origin, RunStarted
from .journal.project import home_of, relative, split, with_folders
from .providers.portable import digest

if TYPE_CHECKING:
    from .run.plan import Plan

_MOVABLE = ", if moved"
_FIRST_LIMITS = ("max_turns", "max_tokens", "max_cost_usd", "max_duration_secs")


def identify(plan: "Plan") -> dict[str, str]:
    """A digest of each part, so that a conflict can say which differs.

    A part that names a folder has a second digest, with the folder as seen from the agent's code. The first still
    matches if only the code has moved, and the second if both have.
    """
    home, in_place = home_of(plan.origin_source), _identify(plan, str)
    movable = _identify(plan, lambda folder: relative(os.path.realpath(folder), home))
    return in_place | {part + _MOVABLE: digest for part, digest in movable.items() if digest != in_place[part]}


def differences(plan: "Plan", then: RunStarted) -> list[str]:
    """The parts in which this agent is not the one that the run was started with."""
    ours, theirs = plan.identity | safeguards(plan), then.agent
    same = {part.removesuffix(_MOVABLE) for part in theirs if ours.get(part) == theirs[part]}
    parts = [part for part in theirs if part not in same and not part.endswith(_MOVABLE)]
    if parts and then.origin and not any(part.endswith(_MOVABLE) for part in theirs):
        ours = _identify(plan, _as_before_a_move(plan, then.origin))
        return [part for part in parts if ours.get(part) != theirs[part]]
    return parts


def _as_before_a_move(plan: "Plan", origin: Origin) -> Callable[[str], str]:
    """Format 1 has only the first digests, but its origin is absolute, and so says where the folders were."""
    file, home = split(origin.source)[0], home_of(plan.origin_source)
    if not (file or home.is_relative_to(Path.cwd())):
        return str
    now, then = (home, file.parent) if file else (Path.cwd(), Path(origin.folder))
    return lambda folder: os.path.normpath(then / relative(os.path.realpath(folder), now))


def _identify(plan: "Plan", place: Callable[[str], str]) -> dict[str, str]:
    finishing = plan.finishing.tool
    parts: dict[str, Any] = {
        "model": plan.model.name,
        "system prompt": with_folders(plan.system, place),
        "set of tools": sorted(
            [tool.name, getattr(tool.checker, "bare_schema", tool.schema)] for tool in plan.pool.local_tools().values()
        ),
        "set of servers": sorted(server.name for server in plan.pool.servers),
        "set of sub-agents": {name: _identify(agent, place) for name, agent in plan.sub_agents.items()},
        "way to finish": [plan.finishing.completion.mode, finishing and [finishing.name, plan.finishing.bare_schema]],
        "set of guardrails": [guard.rule.name for guard in plan.guards],
        "root folder": plan.root and place(plan.root),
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
    limits = plan.settings.limits
    given = limits.model_dump(include={*limits.model_fields_set, "on_limit_reached"})
    nothing_to_spend = [name for name in _FIRST_LIMITS if given.get(name) == 0]
    parts = [given | {name: given.get(name) or 0 for name in _FIRST_LIMITS}, plan.settings.turn_limit]
    return _digests({"set of limits": parts + nothing_to_spend, "`ask`": asking})


def _digests(parts: dict[str, Any]) -> dict[str, str]:
    return {name: digest(msgspec.json.encode(value, order="sorted").decode(), 16) for name, value in parts.items()}
