"""kill -9 at any moment: no finished effect repeats, no acknowledged event is lost, and the answer is the same."""

import itertools
import os
import random
import time

import pytest

from checkrein import CallWaiting
from tests.journal import victim
from tests.journal.victim import PROCESSES, start
from tests.servers.remotes import CALLS

RANDOM_KILLS = int(os.environ.get("RANDOM_KILLS", "10"))  # `make test-kill` makes it 200


class Trials:
    def __init__(self, remotes, folder, journal):
        self.journal = journal
        self.mcp, self.a2a = remotes.mcp(), remotes.a2a(task=True, delay=0.02)
        self._folders = (folder / f"case-{number:04}" for number in itertools.count())

    def new_case(self):
        (folder := next(self._folders)).mkdir()
        return victim.Case(folder, self.journal, self.mcp.url, self.a2a.url)

    def effects(self, case):
        """How often each effect really took place."""
        counts = {tag: case.lines("effects").count(tag) for tag in ("top", "child", "last")}
        for name, remote in (("echo", self.mcp), ("helper", self.a2a)):
            counts[name] = sum(r["what"] in CALLS and case.folder.name in r["body"] for r in remote.requests)
        return counts

    def finish(self, case):
        """Resumes to the end. Like a person, it looks at the world before it resolves a call."""
        agent, run_id = case.agent(), case.folder.name
        while (result := agent.run_sync("Go.", run_id=run_id)).status == "paused":
            for wait in result.waiting_for:
                tag = next(iter(wait.arguments.values()))
                if self.effects(case)[tag if wait.name == "write" else wait.name]:
                    agent.resolve_sync(run_id, wait.call, outcome="happened", result=f"echo: {tag}")
                else:
                    agent.resolve_sync(run_id, wait.call, outcome="retry")
        tag = case.folder.name
        assert (
            result.output
            == f'echo: top|echo: {tag}|echo: {tag}|{{"status":"natural_completion","result":"echo: child"|echo: last'
        )
        assert set(self.effects(case).values()) == {1}
        assert set(case.lines("acknowledged")) <= {event.to_json() for event in result.events}
        return result


@pytest.fixture
def trials(remotes, tmp_path, journal):
    return Trials(remotes, tmp_path, journal)


def test_a_kill_at_every_event_boundary(trials):
    for boundary in itertools.count(1):
        (process := start(victim.run, case := trials.new_case(), boundary)).join()
        trials.finish(case)
        if process.exitcode == 0:
            break
    assert boundary > 25


def test_a_remote_task_is_reattached_without_asking_anyone(trials):
    trials.a2a.set(delay=0.5)
    start(victim.run, case := trials.new_case(), "RemoteTaskStarted").join()
    assert not any('"ToolFinished"' in line and '"helper"' in line for line in case.lines("acknowledged"))
    assert "helper" not in [event.name for event in trials.finish(case).events if isinstance(event, CallWaiting)]


@pytest.mark.timeout(1200)
def test_kills_at_random_moments(trials):
    choose, killed = random.Random(5), 0
    began = time.monotonic()
    start(victim.run, trials.new_case()).join()
    start(victim.run, trials.new_case()).join()
    whole_run = min(0.4, (time.monotonic() - began) / 2)
    while killed < RANDOM_KILLS:
        process = start(victim.run, case := trials.new_case())
        process.join(choose.uniform(0, whole_run))
        process.kill()
        process.join()
        killed += process.exitcode != 0
        trials.finish(case)


def test_two_processes_that_race_for_a_run_make_each_call_once(trials):
    refused = 0
    for _ in range(5):
        case, ready = trials.new_case(), PROCESSES.Barrier(2)
        racers = [start(victim.run, case, None, ready) for _ in range(2)]
        assert [racer.join() or racer.exitcode for racer in racers] == [0, 0]
        trials.finish(case)
        refused += len(case.lines("busy"))
    assert refused
