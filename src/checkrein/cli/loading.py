"""Builds the agent that a command is to use."""

import logging
from pathlib import Path
from typing import Any

from ..agent import Agent


def load_agent(file: Path, model: str | None) -> Agent[Any]:
    # With no handler, Python prints the libraries' tracebacks, and the servers' raw text in them.
    logging.getLogger().addHandler(logging.NullHandler())
    return Agent.from_file(file, **{"model": model} if model else {})
