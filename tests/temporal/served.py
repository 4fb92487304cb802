"""The agents that the tests' workers serve. A prompt is a tag, under which the run's effects are written down."""

import asyncio
import dataclasses
import os
from pathlib import Path

from checkrein import Agent, Limits, Mock, run_context, tool

PRICE = {"input": 1, "output": 10}
CEILING = 0.02


@dataclasses.dataclass
class Receipt:
    total: int


def note(line):
    with (Path(os.environ["WORLD"]) / "effects").open("a") as file:
        print(line, file=file)


async def pay(tag: str) -> str:
    note(f"paid {tag}{run_context().get('for', '')}")
    return "Paid in private."


async def hold(tag: str) -> str:
    """Runs until the test lets it go."""
    note(f"holding {tag}")
    try:
        while not (Path(os.environ["WORLD"]) / tag).exists():
            await asyncio.sleep(0.02)
    except asyncio.CancelledError:
        note(f"cancelled {tag}")
        raise
    return "Done."


async def crash(tag: str) -> None:
    await asyncio.sleep(float(os.environ.get("CRASH_AFTER", 0)))
    os._exit(1)


async def ship(tag: str, step: int) -> str:
    await asyncio.sleep(0.15)
    note(f"shipped {tag} {step}")
    await asyncio.sleep(0.15)
    return "Shipped."


def calling(*names, **arguments):
    return lambda request: [Mock.call(name, tag=request.messages[0].text, **arguments) for name in names]


def agents(journal=None, **more):
    def agent(name, script, **settings):
        return Agent(Mock(script), name=name, journal=journal, lease_seconds=4, **settings | more)

    def delegate(request):
        return Mock.call("child", prompt=request.messages[0].text)

    child = agent("child", [calling("hold"), calling("pay"), "Held."], tools=[hold, pay])
    return (
        agent("shop", [calling("pay"), Mock.call("submit_result", total=3)], tools=[pay], output=Receipt),
        agent("careful", [calling("pay", "pay"), "Both."], tools=[tool(pay, ask=True)]),
        agent("hasty", [calling("pay"), "Unpaid."], tools=[tool(pay, ask=True)], approval_timeout=1),
        agent("slow", [delegate, "Done."], tools=[child]),
        agent("broken", [Mock.error(401)]),
        agent("fatal", [calling("crash")], tools=[tool(crash, idempotent=True)]),
        agent("patient", [calling("hold"), "Held."], tools=[tool(hold, idempotent=True)]),
    )


shop, careful, hasty, slow, broken, fatal, patient = agents()
keyed = Agent(Mock(["Done."]), name="keyed", api_key=os.environ.get("ONLY_ON_WORKERS"))
shipper = Agent(
    "ollama/m",
    base_url=os.environ.get("MODEL_URL"),
    tools=[ship],
    price=PRICE,
    limits=Limits(max_cost_usd=CEILING),
    max_tokens=300,
    lease_seconds=4,
)
