"""The name under which workers serve an agent."""

from pathlib import Path
from typing import Any

from ..agent import Agent
from ..errors import SetupError
from ..journal.origin import is_python_name


def name_of(agent: Agent[Any]) -> str:
    """Its `name`, or else that of its file or its variable."""
    if name := agent.settings.name:
        return name
    if source := agent._plan.origin_source:
        return source.rpartition(":")[2] if is_python_name(source) else Path(source).stem
    raise SetupError("Workers know an agent by its name. Pass name= to Agent.")
