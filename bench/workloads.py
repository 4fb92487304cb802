"""What is timed."""

from typing import NamedTuple

from .script import Script


class Workload(NamedTuple):
    title: str
    script: Script
    agents: int = 1
    """Conversations at once."""
    sends: int = 1
    """Prompts in each conversation, one after another."""
    cold: bool = False
    """Timed from the interpreter's start, with no warm-up."""
    journalled: bool = False
    """Each step is on the disk before the next begins."""

    @property
    def warm_up(self) -> "Workload":
        """The same work, unpaced and with a short answer where pacing would only make it slow."""
        return self._replace(script=self.script._replace(deltas=10, rate=0)) if self.script.rate else self

    @property
    def requests(self) -> int:
        return self.agents * self.sends * (self.script.turns + 1)


_PACED = Script(deltas=100, rate=50)

WORKLOADS = {
    "cold": Workload("cold start", Script(turns=1), cold=True),
    "turns-small": Workload("9 tool turns", Script(turns=9)),
    "turns": Workload("30 tool turns", Script(turns=30)),
    "turns-large": Workload("90 tool turns", Script(turns=90)),  # max_turns stops at 100.
    "deltas": Workload("3,000 deltas", Script(deltas=3_000)),
    "deltas-large": Workload("30,000 deltas", Script(deltas=30_000)),
    "sends": Workload("30 prompts", Script(), sends=30),
    "sends-large": Workload("300 prompts", Script(), sends=300),
    "agents-small": Workload("10 agents", _PACED, agents=10),
    "agents": Workload("100 agents", _PACED, agents=100),
    "journal": Workload("30 tool turns, journalled", Script(turns=30), journalled=True),
}
COMPARED = ["cold", "turns", "deltas", "agents", "journal"]
