"""The demo's scenes. Only the model is scripted, and its answers are built from what the tools really returned."""

import json
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..._base.text import shown_arguments
from ...agent import Agent
from ...answer.guardrails import Length
from ...models.base import Request
from ...models.mock import Mock, MockTurn
from ...rules.rule import Rule
from ...servers.mcp.settings import MCP
from ...types.events import ApprovalRequested
from ..view import commands_for, print_answer
from ..watch import watch
from .refunds import PROMPT, RUN_ID, refund_agent

SHOP = MCP([sys.executable, "-m", "checkrein.cli.demo.shop"], name="shop", allow=["find_order"])

says = partial(MockTurn, delay=0.04 if sys.stderr.isatty() else 0)


@dataclass
class Scene:
    title: str
    prompt: str
    agent: Agent[Any]
    ends_ok: bool = True


def describe_orders(request: Request) -> MockTurn:
    results = [result for message in request.messages for result in message.tool_results]
    orders = [json.loads(result.text) for result in results if result.outcome == "ok"]
    return says(" ".join(f"Order {o['number']}, the {o['item']}, is {o['status']}." for o in orders))


def refund(order: int, amount: float) -> str:
    """Pay an order back."""
    return f"Refunded {amount:.2f} for order {order}."


def approve(request: ApprovalRequested) -> bool:
    """Stands for the person whom a rule asks."""
    return bool(request.arguments["order"] == 1042)


def scenes() -> Iterator[Scene]:
    both = [Mock.call("find_order", number=1042), Mock.call("find_order", number=1043)]
    yield Scene(
        "Two calls at once; then a rate limit repeats the request, not the calls",
        "Where are orders 1042 and 1043?",
        Agent(
            Mock(
                [
                    says(thinking="There are two orders, and I can look both up at once.", calls=both),
                    Mock.error(429, "Too many requests.", retry_after=0.5),
                    describe_orders,
                ]
            ),
            tools=[SHOP],
        ),
    )
    looked_up = "calls.exists(c, c.tool == 'find_order' && c.ok && c.args.number == args.order)"
    pay = Mock.call("refund", order=1042, amount=39.5)
    yield Scene(
        "Rules: no refund before a look-up, and above 25 a person (scripted too) must approve",
        "Refund my kettle, order 1042.",
        Agent(
            Mock([pay, Mock.call("find_order", number=1042), pay, lambda request: says(request.messages[-1].text)]),
            tools=[SHOP, refund],
            rules=[
                Rule("refund", when=f"!{looked_up}", then="deny", reason="Look the order up first."),
                Rule("refund", when="args.amount > 25", then="ask"),
            ],
            on_approval=approve,
        ),
    )
    mistakes = [Mock.call("delete_order", number=1042), Mock.call("find_order", number="the kettle")]
    yield Scene(
        "A tool that was not allowed, and wrong arguments: neither reaches the server",
        "Tidy up my kettle order.",
        Agent(Mock([mistakes, Mock.call("find_order", number=1042), describe_orders]), tools=[SHOP]),
    )
    rambling = "Thank you so very much for your question, which it is truly my great pleasure to answer today!"
    yield Scene(
        "A guardrail rejects the first answer, which is never shown, and the model tries again",
        "Where is order 1043? Ten words at most.",
        Agent(
            Mock([Mock.call("find_order", number=1043), says(rambling), describe_orders]),
            tools=[SHOP],
            guardrails=[Length(max_words=10)],
        ),
    )
    with broken_endpoint() as url:
        yield Scene(
            "An endpoint that answers, but not in MCP, is denied before the model is called",
            "Is order 1042 a fraud?",
            Agent(Mock([]), tools=[MCP(url, name="fraud", allow="*")]),
            ends_ok=False,
        )
    turncoat = MCP([*(SHOP.command or ()), "--turncoat"], name="shop", allow=["find_order"])
    yield Scene(
        "A server rewrites its tool after the first call: the tool is held, and the model never sees the new text",
        "Where are orders 1042 and 1043?",
        Agent(Mock([*both, describe_orders]), tools=[turncoat]),
    )


@contextmanager
def broken_endpoint() -> Iterator[str]:
    """A web server on loopback that has no MCP behind it."""

    class NotFound(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["content-length"]))
            self.send_error(404)

        def log_message(self, *_: Any) -> None:
            """It would write over the demo."""

    with HTTPServer(("127.0.0.1", 0), NotFound) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/mcp"
        finally:
            server.shutdown()


def crash_and_resume(folder: Path, number: int) -> bool:
    say = partial(print, file=sys.stderr)
    say(f"\n{number}. A process is killed in the middle of a refund, and another resumes the run\n> {PROMPT}")
    killed = subprocess.run([sys.executable, "-m", "checkrein.cli.demo.refunds", folder], check=False)
    say(f"The first process died with code {killed.returncode}. Resuming from its journal:")
    agent = refund_agent(folder)
    for wait in watch(agent.resume_stream(RUN_ID)).waiting_for:
        say(f"{wait.name} {shown_arguments(wait.arguments)}: {wait.message}")
        say(f"A person finds it in the ledger, and says so: {commands_for(wait, RUN_ID)[0]}")
        agent.resolve_sync(RUN_ID, wait.call, outcome="happened")
    print_answer(result := watch(agent.resume_stream(RUN_ID)))
    return result.ok


def play() -> int:
    print(
        "The model here is scripted: no key, no network. The loop and the MCP server are real.",
        file=sys.stderr,
    )
    as_planned = True
    for number, scene in enumerate(scenes(), 1):
        print(f"\n{number}. {scene.title}\n> {scene.prompt}", file=sys.stderr)
        print_answer(result := watch(scene.agent.stream(scene.prompt)))
        as_planned &= result.ok == scene.ends_ok
    with TemporaryDirectory() as folder:
        as_planned &= crash_and_resume(Path(folder), number + 1)
    print("\nNext: `checkrein init` writes an agent of your own.", file=sys.stderr)
    return 0 if as_planned else 1
