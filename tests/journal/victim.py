"""The process that the kill tests kill: a run with parallel function, MCP and A2A calls and a sub-agent."""

import asyncio
import multiprocessing
import os
import resource
import signal
from dataclasses import dataclass
from pathlib import Path

import checkrein.servers.a2a.connection
import checkrein.servers.mcp.connection  # noqa: F401  (loaded once, before the processes fork)
from checkrein import A2A, MCP, Agent, JournalError, Mock, RunBusy
from checkrein.types.events import Recorded

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload([__name__, "psycopg"])


def start(target, *arguments):
    (process := PROCESSES.Process(target=target, args=arguments)).start()
    return process


@dataclass
class Case:
    folder: Path
    journal: Path | str
    mcp_url: str
    a2a_url: str

    def append(self, name, line):
        with (self.folder / name).open("a") as file:
            print(line, file=file)

    def lines(self, name):
        return (self.folder / name).read_text().splitlines() if (self.folder / name).exists() else []

    def agent(self):
        async def write(tag: str) -> str:
            await asyncio.sleep(0.002)
            self.append("effects", tag)
            await asyncio.sleep(0.002)
            return f"echo: {tag}"

        def sum_up(request):
            return "|".join(result.text for message in request.messages for result in message.tool_results)

        def just_results(request):
            return sum_up(request).partition(',"depth"')[0] + "|" + request.messages[-1].text

        child = Agent(Mock([Mock.call("write", tag="child"), sum_up]), tools=[write])
        tag = self.folder.name
        calls = [
            Mock.call("write", tag="top"),
            Mock.call("echo", text=tag),
            Mock.call("helper", message=tag),
            Mock.call("agent", prompt="Go."),
        ]
        tools = [write, MCP(self.mcp_url, allow="echo"), A2A(self.a2a_url, name="helper"), child]
        return Agent(Mock([calls, Mock.call("write", tag="last"), just_results]), tools=tools, journal=self.journal)


def run(case, die_at=None, ready=None):
    """Runs or resumes, noting each event. It kills itself on being shown `die_at`, a count or a type."""

    async def follow():
        seen = 0
        async for event in case.agent().stream("Go.", run_id=case.folder.name):
            if isinstance(event, Recorded):
                case.append("acknowledged", event.to_json())
                if die_at in (seen := seen + 1, type(event).__name__):
                    os.kill(os.getpid(), signal.SIGKILL)

    if ready:
        ready.wait()
    try:
        asyncio.run(follow())
    except RunBusy:
        case.append("busy", "")


def fill_the_disk(journal, effects):
    """Runs until the journal may grow no more."""
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))
    made = []

    def act(n: int) -> str:
        made.append(n)
        return os.urandom(20_000).hex()

    try:
        Agent(Mock([Mock.call("act", n=n) for n in range(99)]), tools=[act], journal=journal, max_turns=100).run_sync(
            "Go.", run_id="r"
        )
    except JournalError as error:
        effects.write_text(f"{len(made)} {error}")
