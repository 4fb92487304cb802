"""What rules add to a call: `python -m bench.rules`. The same jobs are rows of `python -m bench --wide`."""

import asyncio
import statistics
import time
from collections.abc import Awaitable, Callable

from checkrein import Agent, Mock, Rule, ToolFinished, tool

type Job = Callable[[], Awaitable[None]]

CALLS_IN_A_RUN = 10
CONTEXT = {"customer": 7, "plan": "pro", "country": "NL", "limit": 500, "verified": True}
CONDITIONS = (
    "args.amount > 100",
    "args.amount <= 0",
    "args.amount * 1.21 > 250",
    "args.order < 1000",
    "args.order in [13, 666]",
    "args.currency != 'EUR'",
    "!(args.currency in ['EUR', 'USD'])",
    "size(args.note) > 200",
    "args.note.contains('gift card')",
    "args.note.matches('[0-9]{16}')",
    "context.plan == 'free'",
    "!context.verified",
    "context.country in ['KP', 'IR']",
    "args.amount > context.limit",
    "context.plan != 'pro' && args.amount > 20",
    "has(context.frozen) && context.frozen",
    "'untrusted' in labels",
    "'private' in labels && args.amount > 50",
    "labels.exists(it, it.startsWith('secret'))",
    "size(labels) > 3",
)
"""None holds, so each is worked out for every call."""
LOOKED_UP = "calls.exists(c, c.tool == 'find_order' && c.ok && c.args.order == args.order)"


async def find_order(order: int) -> dict[str, object]:
    return {"order": order, "item": "kettle", "total": 39.5, "status": "delivered"}


async def refund(order: int, amount: float, currency: str = "EUR", note: str = "") -> str:
    return "Refunded."


async def read_mail() -> str:
    return "No mail."


TOOLS = [tool(find_order, labels=["private"]), refund, tool(read_mail, labels=["untrusted"])]


async def refunds(rules: list[Rule], earlier: int, calls: int) -> Job:
    """A job of `calls` refunds, one a turn, in sends that each follow a history of `earlier` look-ups."""
    looks = [Mock.call("find_order", order=1000 + number) for number in range(earlier)]
    last = 999 + earlier  # A rule that seeks the last look-up must pass all the others.
    pays = [Mock.call("refund", order=last, amount=10.5 + n, note="It came broken.") for n in range(CALLS_IN_A_RUN)]
    script = [*(looks[first : first + 20] for first in range(0, earlier, 20)), "Found.", *pays, "Done."]
    agent = Agent(Mock(script), tools=TOOLS, rules=rules, max_turns=100)
    await (before := agent.chat()).send("Look them up.")
    chats = [agent.chat(before.history, context=CONTEXT) for _ in range(calls // CALLS_IN_A_RUN)]

    async def job() -> None:
        for chat in chats:
            ended = await chat.send("Refund them.")
            made = [event.text for event in ended.events if isinstance(event, ToolFinished)]
            assert made == ["Refunded."] * CALLS_IN_A_RUN, f"not every call was made: {made}"

    return job


def rules_named(name: str) -> list[Rule]:
    conditions = {"none": (), "twenty": CONDITIONS, "calls": (f"!{LOOKED_UP}",)}[name]
    return [Rule("refund", when=condition) for condition in conditions]


async def added(name: str, earlier: int, calls: int = 100, pairs: int = 21) -> None:
    """The jobs with and without rules take turns, so that drift falls on both alike. The first pair warms up."""
    samples = []
    for _ in range(1 + pairs):
        pair = []
        for rules in ([], rules_named(name)):
            job = await refunds(rules, earlier, calls)
            began = time.process_time()
            await job()
            pair.append((time.process_time() - began) / calls * 1000)
        samples.append((pair[0], pair[1] - pair[0]))
    bare, more = map(statistics.median, zip(*samples[1:], strict=True))
    print(f"rules: {name}, earlier calls: {earlier}: a turn takes {bare:.3f} ms of CPU, and rules add {more:.3f} ms")


if __name__ == "__main__":
    for case in (("twenty", 1), ("calls", 20), ("calls", 200)):
        asyncio.run(added(*case))
