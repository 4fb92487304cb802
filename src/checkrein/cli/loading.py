"""Builds the agent that a command is to use."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..agent import Agent
from ..files.agent_file import AgentFile
from ..providers.table import PROVIDERS, key_from_environment


def load_agent(file: Path, model: str | None, *, writes_lock: bool = True) -> Agent[Any]:
    # With no handler, Python prints the libraries' tracebacks, and the servers' raw text in them.
    logging.getLogger().addHandler(logging.NullHandler())
    agent = Agent.from_file(file, **{"model": model} if model else {})
    pool = agent._plan.pool
    pool.lock = pool.lock and replace(pool.lock, writes=writes_lock)
    return agent


def lacks_a_model(file: Path) -> bool:
    """Whether the file leaves the model to the environment, and that has no key. It can still be a good file."""
    settings = AgentFile.read(file).settings
    keyless = not any(key_from_environment(provider) for provider in PROVIDERS if provider.hosted)
    return keyless and not (settings.model or settings.provider or settings.base_url or settings.api_key)


def load_for_inspection(file: Path) -> Agent[Any]:
    return load_agent(file, "mock" if lacks_a_model(file) else None, writes_lock=False)
