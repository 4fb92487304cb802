"""The demo's refund agent. Run as a program, it is killed half way through its second refund."""

import os
import signal
import sys
from pathlib import Path

from ...agent import Agent
from ...models.base import Request
from ...models.mock import Mock

RUN_ID = "ticket-1042"
PROMPT = "Refund orders 1042 and 1043."


def refund_agent(folder: Path, *, crashes: bool = False) -> Agent[str]:
    ledger = folder / "ledger.txt"

    def refund(order: int) -> str:
        """Pay an order back."""
        with ledger.open("a") as file:
            print(order, file=file)
        if crashes and order == 1043:
            os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
        return "Refunded."

    def report(_: Request) -> str:
        return f"The ledger shows these refunds: {', '.join(ledger.read_text().split())}."

    script = Mock([Mock.call("refund", order=1042), Mock.call("refund", order=1043), report])
    return Agent(script, tools=[refund], journal=folder / "runs.db")


if __name__ == "__main__":
    refund_agent(Path(sys.argv[1]), crashes=True).run_sync(PROMPT, run_id=RUN_ID)
