"""Who is timed."""

import tomllib
from pathlib import Path
from typing import NamedTuple

from .script import MODEL
from .workloads import Workload

PEERS: dict[str, list[str]] = tomllib.loads(Path(__file__).with_name("peers.toml").read_text())


class Contender(NamedTuple):
    title: str
    library: str
    model: str = ""
    interface: str = ""
    journalled: bool = False

    def takes(self, workload: Workload) -> bool:
        if self.journalled != workload.journalled:
            return False
        if self.interface == "cli":  # One prompt to a process, and an agent file names no Python functions.
            return workload.cold or workload.requests == 1
        return self.interface != "run_sync" or workload.agents == 1


_MODELS = {"messages": "anthropic", "responses": "openai", "gemini": "gemini", "completions": f"groq/{MODEL}"}
_INTERFACES = ("stream", "run", "run_sync", "chat", "cli")

COMPARED = {
    "checkrein": Contender("checkrein", "checkrein", f"groq/{MODEL}", "stream"),
    "checkrein-unpriced": Contender("checkrein, unpriced", "checkrein", f"openai-compatible/{MODEL}", "stream"),
    "checkrein-journal": Contender("checkrein, journal", "checkrein", f"groq/{MODEL}", "stream", journalled=True),
    **{
        peer: Contender(f"{peer} {pins[0].partition('==')[2]}", peer, journalled=peer == "langgraph")
        for peer, pins in PEERS.items()
    },
}
CONTENDERS = COMPARED | {
    f"{dialect}:{interface}": Contender(f"{dialect}:{interface}", "checkrein", model, interface)
    for dialect, model in _MODELS.items()
    for interface in _INTERFACES
}
# Every dialect through one interface, and every interface on one dialect. Other pairs can be named.
OWN = [f"{dialect}:stream" for dialect in _MODELS] + [f"completions:{interface}" for interface in _INTERFACES[1:]]
