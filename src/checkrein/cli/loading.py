"""Builds the agent that a command is to use."""

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..agent import Agent
from ..errors import SetupError
from ..files.agent_file import AgentFile
from ..journal.address import Address
from ..journal.origin import import_agent, is_python_name
from ..providers.table import PROVIDERS, key_from_environment
from ..schemas import parse_json
from ..terminal import inert
from .journals import journal_or_none


def load_agent(
    file: Path, model: str | None, *, writes_lock: bool = True, journal: Address | None = None
) -> Agent[Any]:
    """`file` may also be `module:attr`. `journal` replaces the agent's own."""
    agent: Agent[Any]
    if is_python_name(str(file)):
        if model:
            raise SetupError("--model works with agent files only.")
        agent = import_agent(str(file))
        where, _, name = str(file).rpartition(":")
        agent._plan.source = f"{os.path.abspath(where) if where.endswith('.py') else where}:{name}"
    elif file.suffix == ".py":
        raise SetupError(f"Name the agent in that program, as in {file}:agent.")
    else:
        agent = Agent.from_file(file, **{"model": model} if model else {})
    plan = agent._plan
    plan.asks_at_terminal = True
    plan.save_in(journal or plan.journal)
    plan.pool.lock = plan.pool.lock and replace(plan.pool.lock, writes=writes_lock, on_first_use=_report_pin)
    return agent


def load_for_running(file: Path, model: str | None, journal: str | None) -> Agent[Any]:
    """The journal is the one given, or the agent's own, or the user's; "off" means none."""
    agent = load_agent(file, model)
    own = None if journal else agent._plan.journal
    agent._plan.save_in(own or journal_or_none(journal))
    return agent


def parse_context(text: str | None) -> dict[str, Any] | None:
    try:
        return None if text is None else dict(parse_json(text, dict[str, Any]))
    except ValueError as error:
        raise SetupError(f"""--context takes a JSON object, such as '{{"customer": 7}}': {error}.""") from None


def _report_pin(words: str) -> None:
    print(inert(words), file=sys.stderr)


def lacks_a_model(file: Path) -> bool:
    """Whether the file leaves the model to the environment, and that has no key. It can still be a good file."""
    if is_python_name(str(file)) or file.suffix == ".py":
        return False
    settings = AgentFile.read(file).settings
    keyless = not any(key_from_environment(provider) for provider in PROVIDERS if provider.hosted)
    return keyless and not (settings.model or settings.provider or settings.base_url or settings.api_key)


def load_for_inspection(file: Path) -> Agent[Any]:
    return load_agent(file, "mock" if lacks_a_model(file) else None, writes_lock=False)
