"""Who is timed."""

import tomllib
from pathlib import Path

from .workloads import COMPARED, IMPORTS

PEERS: dict[str, list[str]] = tomllib.loads(Path(__file__).with_name("peers.toml").read_text())
CONTENDERS = {
    "checkrein": "Checkrein",
    **{peer: f"{peer} {pins[0].partition('==')[2]}" for peer, pins in PEERS.items()},
}
"""Each one's title."""
AGENT_IMPORTS = {
    "checkrein": "from checkrein import Agent",
    "agno": "from agno.agent import Agent",
    "strands-agents": "from strands import Agent",
    "openai-agents": "from agents import Agent",
    "pydantic-ai": "from pydantic_ai import Agent",
    "langchain": "from langchain.agents import create_agent",
}


def is_tuned(contender: str) -> bool:
    return "+" in contender


def takes(contender: str, workload: str) -> bool:
    if contender == "checkrein":
        return True
    if workload in IMPORTS:
        return contender in AGENT_IMPORTS and workload != "help"
    return workload in COMPARED and COMPARED[workload].journalled == (contender == "langgraph")
