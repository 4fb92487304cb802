"""What makes an agent the same agent: all that shapes its conversation, and none of its limits, keys or addresses."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import msgspec

from .._base.text import digest
from ..journal.origin import home_of, relative, split, with_folders
from ..types.events import Origin, RunStarted
from .config import AgentConfig

_identities = WeakKeyDictionary[AgentConfig, dict[str, str]]()
_MOVABLE = ", if moved"
_FIRST_LIMITS = ("max_turns", "max_tokens", "max_cost_usd", "max_duration_secs")


def identify(config: AgentConfig) -> dict[str, str]:
    """A digest of each part, so that a conflict can say which differs.

    A part that names a folder has a second digest, with the folder as seen from the agent's code. The first still
    matches if only the code has moved, and the second if both have.
    """
    if config not in _identities:
        _identities[config] = _with_movable_parts(config)
    return _identities[config]


def _with_movable_parts(config: AgentConfig) -> dict[str, str]:
    home, in_place = home_of(config.source_name), _identify(config, str)
    movable = _identify(config, lambda folder: relative(os.path.realpath(folder), home))
    return in_place | {part + _MOVABLE: digest for part, digest in movable.items() if digest != in_place[part]}


def differences(config: AgentConfig, then: RunStarted) -> list[str]:
    """The parts in which this agent is not the one that the run was started with."""
    ours, theirs = identify(config) | safeguards(config), then.agent
    same = {part.removesuffix(_MOVABLE) for part in theirs if ours.get(part) == theirs[part]}
    parts = [part for part in theirs if part not in same and not part.endswith(_MOVABLE)]
    if parts and then.origin and not any(part.endswith(_MOVABLE) for part in theirs):
        ours = _identify(config, _as_before_a_move(config, then.origin))
        return [part for part in parts if ours.get(part) != theirs[part]]
    return parts


def _as_before_a_move(config: AgentConfig, origin: Origin) -> Callable[[str], str]:
    """Format 1 has only the first digests, but its origin is absolute, and so says where the folders were."""
    file, home = split(origin.source)[0], home_of(config.source_name)
    if not (file or home.is_relative_to(Path.cwd())):
        return str
    now, then = (home, file.parent) if file else (Path.cwd(), Path(origin.folder))
    return lambda folder: os.path.normpath(then / relative(os.path.realpath(folder), now))


def _identify(config: AgentConfig, place: Callable[[str], str]) -> dict[str, str]:
    output_tool = config.output_tool.tool
    # These keys are stored, and compared with those of earlier releases.
    parts: dict[str, Any] = {
        "model": config.model.name,
        "system prompt": with_folders(config.system, place),
        "set of tools": sorted(
            [tool.name, getattr(tool.checker, "bare_schema", tool.schema)] for tool in config.tools.values()
        ),
        "set of servers": sorted(server.name for server in config.servers.servers),
        "set of sub-agents": {name: _identify(agent, place) for name, agent in config.sub_agents.items()},
        "way to finish": [
            config.output_tool.completion.mode,
            output_tool and [output_tool.name, config.output_tool.bare_schema],
        ],
        "set of guardrails": [rule.name for rule in config.settings.guardrails],
        "root folder": config.root and place(config.root),
    }
    if config.toolsets:
        parts["set of toolsets"] = sorted(toolset.name for toolset in config.toolsets)
    return _digests(parts)


def safeguards(config: AgentConfig) -> dict[str, str]:
    """These may change while a run is saved, but one who submits a run relies on the worker having the same."""
    tools, servers = config.tools.values(), config.servers.servers
    asking = [
        sorted(tool.name for tool in tools if tool.ask),
        {it.name: getattr(it.settings, "ask", ()) for it in servers},
    ]
    # Runs that format 1 queued hashed its four limits, each as 0 when unset, and no other.
    limits = config.settings.limits
    given = limits.model_dump(include={*limits.model_fields_set, "on_limit_reached"})
    nothing_to_spend = [name for name in _FIRST_LIMITS if given.get(name) == 0]
    parts = [given | {name: given.get(name) or 0 for name in _FIRST_LIMITS}, config.settings.turn_limit]
    return _digests({"set of limits": parts + nothing_to_spend, "`ask`": asking})


def _digests(parts: dict[str, Any]) -> dict[str, str]:
    return {name: digest(msgspec.json.encode(value, order="sorted").decode(), 16) for name, value in parts.items()}
