"""Finding, summing and erasing a customer's runs from the command line."""

import json
import re
import shlex

import pexpect
import pytest

from checkrein import Agent, Mock, MockTurn, Usage, tool
from tests.support.server import failure
from tests.support.wire import says

SEVEN = ("--context", '{"customer": 7}')


@pytest.fixture
def saved(sqlite_file, add, monkeypatch):
    monkeypatch.setenv("CHECKREIN_JOURNAL", str(sqlite_file))
    script = Mock([MockTurn(calls=[Mock.call("add", a=1, b=2)], usage=Usage(500_000, 0))])
    agent = Agent(script, tools=[tool(add, ask=True)], price={"input": 1, "output": 1}, journal=sqlite_file)
    for n in (7, 8):
        agent.run_sync("Go.", run_id=f"r{n}", context={"customer": n})
    return agent.journal


def test_a_customers_runs_pauses_and_spend_are_listed(saved, checkrein):
    assert [run["id"] for run in json.loads(checkrein("runs", *SEVEN, "--json").stdout)] == ["r7"]
    assert json.loads(checkrein("spend", *SEVEN, "--json").stdout) == {"cost_usd": 0.5, "runs": 1, "unpriced_runs": 0}
    denial = checkrein(*shlex.split(re.search("checkrein (deny .*)", checkrein("waiting", *SEVEN).stdout)[1]))
    assert (denial.returncode, "Run 'r7'" in denial.stderr) == (0, False)
    assert [(it["run_id"], it["name"]) for it in json.loads(checkrein("waiting", "--json").stdout)] == [("r8", "add")]


def test_deleting_needs_a_yes_and_a_filter_that_is_not_empty(saved, checkrein):
    unconfirmed, empty = checkrein("delete", *SEVEN, stdin="y\n"), checkrein("delete", "--context", "{}", "--yes")
    assert (unconfirmed.returncode, "would delete 1 run " in unconfirmed.stderr, empty.returncode) == (2, True, 2)
    assert checkrein("runs", "--prune", "0", "--unfinished", *SEVEN).returncode == 2
    assert json.loads(checkrein("delete", *SEVEN, "--yes", "--json").stdout) == {"deleted": 1}
    assert [run["id"] for run in saved.runs_sync()] == ["r8"]


@pytest.mark.parametrize(("answer", "left"), [("y", 1), ("", 2)])
def test_a_terminal_asks_before_deleting(answer, left, saved, terminal):
    child = terminal("delete", "r8")
    child.expect("Delete 1 run from .* for good")
    child.sendline(answer)
    child.expect(pexpect.EOF)
    assert len(saved.runs_sync()) == left


def test_a_retry_and_a_refusal_are_each_shown_once(checkrein, agent_file, server):
    server.play(failure(500, retry_after=0), says("ollama", calls=[("a", "absent", {})]), says("ollama", "Done."))
    shown = checkrein("run", agent_file(tools=["read"]), "Go.").stderr.splitlines()
    assert [line[0] for line in shown[:-1]] == ["↻", "✗"]
