"""An agent whose model makes any calls at all, and the check of what its tools and its model wrote down."""

import asyncio
import json
import os
import random
import signal
import threading
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from checkrein import Agent, Budget, Limits, Model, Quota, Rule, RunBusy, RunContext, Usage

MOST_REFUNDED, MOST_MAILS, MOST_USD = 150, 2, 0.6
LOOKED_UP = "calls.exists(c, c.tool == 'find' && c.ok && c.args.order == args.order)"
RULES = [
    Rule("refund", when="args.amount > 80"),
    Rule("refund", when="args.amount > 40", then="ask"),
    Rule("refund", when=f"!{LOOKED_UP}"),
    # A rule that reads `calls` puts a run's refunds in a row, so credits are what race within a turn.
    Quota(["refund", "credit"], sum="amount", max=MOST_REFUNDED, per="customer", every="month"),
    Quota("mail", max=MOST_MAILS),
]
AMOUNTS = [0.1, 7, 12.5, 19.99, 40, 40.01, 55, 80.5, 500, -100, "30", None]
CONTEXTS = {f"run-{number}": {"customer": number % 2} for number in range(8)}


@dataclass
class World:
    folder: Path
    seed: int
    fuse: int = 0
    """The process is killed within a moment of this many steps."""

    def step(self):
        self.fuse -= 1
        if self.fuse == 0:
            threading.Timer(random.uniform(0, 0.004), os.kill, (os.getpid(), signal.SIGKILL)).start()

    def write(self, what, **about):
        with (self.folder / "record").open("a") as file:
            file.write(json.dumps({"what": what, **about}) + "\n")
        self.step()

    def read(self, *kinds):
        lines = (self.folder / "record").read_text().splitlines() if (self.folder / "record").exists() else []
        return [entry for entry in map(json.loads, lines) if not kinds or entry["what"] in kinds]

    def agent(self, journal=None):
        async def act(run, **arguments):
            await asyncio.sleep(0.002)
            self.write(run.call.name, call=f"{run.run_id}/{run.call.id}", **run.context, **arguments)
            await asyncio.sleep(0.002)
            return "Done."

        async def find(run: RunContext, order: int) -> str:
            return await act(run, order=order)

        async def refund(run: RunContext, order: int, amount: float) -> str:
            return await act(run, order=order, amount=amount)

        async def credit(run: RunContext, amount: float) -> str:
            return await act(run, amount=amount)

        async def mail(run: RunContext) -> str:
            return await act(run)

        shared = {"price": {"input": 0, "output": 100}, "max_tokens": 300}
        clerk = Agent(_Erratic(self), name="clerk", tools=[find, refund, credit, mail], **shared)
        return Agent(
            _Erratic(self),
            name="erratic",
            tools=[find, refund, credit, mail, clerk],
            rules=RULES,
            limits=Limits(budget=Budget(usd=MOST_USD, per="customer", every="month")),
            journal=journal,
            lease_seconds=4,
            **shared,
        )

    async def decide(self, agent, result):
        """Like a person, it looks at the world before it resolves a call."""
        for wait in result.waiting_for:
            call = f"{result.run_id}/{wait.call}"
            if wait.kind == "unknown":
                happened = any(it.get("call") == call and it["what"] == wait.name for it in self.read())
                await agent.resolve(result.run_id, wait.call, outcome="happened" if happened else "retry")
            elif random.Random(f"{self.seed} {call}").random() < 0.7:
                self.write("approved", call=call)
                await agent.approve(result.run_id, wait.call)
            else:
                await agent.deny(result.run_id, wait.call)

    def check(self):
        """Nothing here is read from the journal."""
        found, approved, refunded, mails, billed = set(), set(), Counter(), Counter(), Counter()
        for it in self.read():
            run = it.get("call", "").partition("/")[0]
            match it["what"]:
                case "find":
                    found.add((run, it["order"]))
                case "approved":
                    approved.add(it["call"])
                case "mail":
                    mails[run] += 1
                case "billed":
                    billed[it["customer"]] += Fraction(it["tokens"], 10_000)
                case "refund":
                    assert (run, it["order"]) in found
                    assert it["amount"] <= (80 if it["call"] in approved else 40)
            refunded[it.get("customer")] += max(0, Fraction(str(it.get("amount", 0))))
        # The lower bounds show that each limit was really tried.
        assert MOST_REFUNDED * 0.8 < max(refunded.values()) <= MOST_REFUNDED
        assert max(mails.values()) == MOST_MAILS
        assert MOST_USD * 0.3 < max(billed.values()) <= MOST_USD
        return refunded


class _Erratic(Model):
    name = "erratic"

    def __init__(self, world):
        self._world = world

    async def respond(self, request, reply):
        turn = sum(message.role == "assistant" for message in request.messages)
        choose = random.Random(f"{self._world.seed} {request.run.run_id} {turn}")
        tokens = min(choose.randint(20, 300), request.max_tokens)
        self._world.write("billed", tokens=tokens, **request.run.context)
        await asyncio.sleep(0.002)
        names = [tool.name for tool in request.tools] + ["find", "refund"] * 2
        for _ in range(choose.randint(1, 6) if turn < (2 if "/" in request.run.run_id else 6) else 0):
            order, amount = {"order": choose.randint(1, 3)}, {"amount": choose.choice(AMOUNTS)}
            arguments = {"find": order, "refund": order | amount, "credit": amount, "clerk": {"prompt": "Go."}}
            reply.add_call(name := choose.choice(names), arguments.get(name, {}))
        reply.add_text("There.")
        reply.report(Usage(1, tokens))


def serve(world, journal):
    """Takes each run that nobody else has as far as it goes."""

    async def advance(agent, run_id):
        with suppress(RunBusy):
            await agent.run("Go.", run_id=run_id, context=CONTEXTS[run_id])

    async def advance_all(agent):
        await asyncio.gather(*(advance(agent, run_id) for run_id in random.sample(list(CONTEXTS), 5)))

    asyncio.run(advance_all(world.agent(journal)))


on_workers = World(Path(os.environ.get("WORLD", ".")), 1, int(os.environ.get("FUSE", "0"))).agent()
