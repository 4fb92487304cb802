"""Digests of the few things about an agent that a saved or queued run depends on."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from .._base.text import digest
from ..journal.origin import home_of, relative, split
from ..types.events import Origin, RunStarted
from .config import AgentConfig
from .labels import declared_labels

_ROOT, _MOVED_ROOT = "root folder", "root folder, if moved"
_FIRST_LIMITS = ("max_turns", "max_tokens", "max_cost_usd", "max_duration_secs")


def identify(config: AgentConfig) -> dict[str, str]:
    """Where the file tools work: as it is, and as seen from the agent's code, which holds if both have moved."""
    roots = [it.root for it in (config, *config.team.values()) if it.root]
    if not roots:
        return {}
    home = home_of(config.source_name)
    return _digests(
        {_ROOT: ":".join(roots), _MOVED_ROOT: ":".join(relative(os.path.realpath(it), home) for it in roots)}
    )


def has_another_root(config: AgentConfig, then: RunStarted) -> bool:
    now = identify(config)
    if _ROOT not in then.agent or any(then.agent.get(part) == digest for part, digest in now.items()):
        return False
    if then.origin and config.root and _MOVED_ROOT not in then.agent:
        return _digests({_ROOT: _as_before_a_move(config, then.origin)(config.root)})[_ROOT] != then.agent[_ROOT]
    return True


def _as_before_a_move(config: AgentConfig, origin: Origin) -> Callable[[str], str]:
    """Format 1 has only the first digest, but its origin is absolute, and so says where the folders were."""
    file, home = split(origin.source)[0], home_of(config.source_name)
    if not (file or home.is_relative_to(Path.cwd())):
        return str
    now, then = (home, file.parent) if file else (Path.cwd(), Path(origin.folder))
    return lambda folder: os.path.normpath(then / relative(os.path.realpath(folder), now))


def safeguards(config: AgentConfig) -> dict[str, str]:
    """One who submits a run relies on the worker having the same of these, until the run begins."""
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
    checks = [[rule.name for rule in rules] for rules in (config.settings.guardrails, config.settings.input_guardrails)]
    rules = [[it.tool, it.then, it.condition] for it in config.settings.rules]
    return _digests(
        {
            "list of rules": rules,
            "set of labels": sorted(declared_labels(config)),
            "set of limits": parts + nothing_to_spend,
            "`ask`": asking,
            "list of guardrails": checks,
        }
    )


def _digests(parts: dict[str, Any]) -> dict[str, str]:
    return {name: digest(msgspec.json.encode(value, order="sorted").decode(), 16) for name, value in parts.items()}
