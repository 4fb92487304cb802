"""Saved runs from the command line."""

import json
import re
import shlex
import subprocess
import sys
from html.parser import HTMLParser

import pexpect
import pytest

from tests.support.journals import everything_in, sql
from tests.support.wire import says

WRITE = {"calls": [{"name": "write", "arguments": {"file_path": "note", "content": "hi"}}]}
HOSTILE = '</pre><script>alert(1)</script><img src="http://127.0.0.1:9/x">\x1b[2J'


@pytest.fixture(autouse=True)
def in_each_store(journal, monkeypatch):
    monkeypatch.setenv("CHECKREIN_JOURNAL", str(journal))


def printed(done, word):
    """The arguments of the first command of that kind that was printed."""
    return shlex.split(re.search(rf"checkrein ({word} .*)", done.stdout + done.stderr)[1])


@pytest.mark.parametrize("options", [[], ["--journal", "my runs.db"]])
def test_a_pause_exits_3_and_the_printed_commands_finish_it_from_any_folder(options, checkrein, agent_file, tmp_path):
    paused = checkrein(
        "run", agent_file(model="mock", script=[WRITE, "Done."], ask=["write"]), "Go.", "--json", *options
    )
    assert (paused.returncode, json.loads(paused.stdout)["waiting_for"][0]["arguments"]["file_path"]) == (3, "note")
    assert "paused" in checkrein("runs", *options).stdout
    assert (checkrein(*printed(paused, "approve")).returncode, (tmp_path / "note").exists()) == (0, False)
    elsewhere = subprocess.run(
        [sys.executable, "-m", "checkrein", *printed(paused, "resume")],
        cwd="/",
        capture_output=True,
        text=True,
        check=False,
    )
    assert (elsewhere.returncode, elsewhere.stdout, (tmp_path / "note").read_text()) == (0, "Done.\n", "hi")


def test_a_killed_python_program_is_resumed_by_its_recorded_name(checkrein, tmp_path):
    (tmp_path / "shop.py").write_text("""
import os
from checkrein import Agent, Mock

def pay() -> str:
    print("paid", file=open("ledger", "a"), flush=True)
    os.kill(os.getpid(), 9)

agent = Agent(Mock([Mock.call("pay"), "Done."]), tools=[pay], journal=os.environ["CHECKREIN_JOURNAL"])
if __name__ == "__main__":
    agent.run_sync("Pay.", run_id="r")
""")
    subprocess.run([sys.executable, "shop.py"], cwd=tmp_path, check=False)
    assert json.loads(checkrein("runs", "--status", "interrupted", "--json").stdout)[0]["id"] == "r"
    paused = checkrein("resume", "r")
    assert (
        paused.returncode,
        checkrein("resolve", "r").returncode,
        checkrein(*printed(paused, "resolve")).returncode,
    ) == (3, 2, 0)
    assert (checkrein("resume", "r", "--agent", "shop:agent").stdout, (tmp_path / "ledger").read_text()) == (
        "Done.\n",
        "paid\n",
    )


def test_a_run_and_a_chat_act_for_the_context_that_is_given(checkrein, tmp_path):
    (tmp_path / "shop.py").write_text("""
from checkrein import Agent, Mock, run_context

def whose() -> str:
    return f"For {run_context()['customer']!r}."

agent = Agent(Mock([Mock.call("whose"), lambda request: request.messages[-1].text] * 2), tools=[whose])
""")
    assert checkrein("run", "shop:agent", "Go.", "--context", '{"customer": 7}').stdout == "For 7.\n"
    first = checkrein("chat", "shop:agent", "--context", '{"customer": "Zoë"}', stdin="Go.\n")
    assert [first.stdout, checkrein(*printed(first, "chat"), stdin="Again.\n").stdout] == ["For 'Zoë'.\n"] * 2
    for wrong in ("customer=7", "[7]", ""):
        refused = checkrein("run", "shop:agent", "Go.", "--context", wrong)
        assert (refused.returncode, "--context takes a JSON object" in refused.stderr) == (2, True)


def test_a_module_that_runs_when_imported_is_not_let_run(checkrein, tmp_path):
    (tmp_path / "eager.py").write_text('from checkrein import Agent\nagent = Agent("mock")\nagent.run_sync("Go.")')
    done = checkrein("run", "eager:agent", "Go.")
    assert (done.returncode, "__main__" in done.stderr) == (2, True)


def test_the_same_id_gives_the_stored_answer_and_another_prompt_is_refused(checkrein, agent_file, server):
    server.play(says("ollama", "Once."))
    assert [checkrein("run", agent_file(), "Go.", "--id", "r").stdout for _ in range(2)] == ["Once.\n"] * 2
    assert (checkrein("run", "agent.yaml", "Other.", "--id", "r").returncode, len(server.received)) == (2, 1)


def test_a_chat_pauses_and_continues(checkrein, agent_file, tmp_path):
    file = agent_file(model="mock", script=["Hello.", WRITE, "Written.", "Bye."], ask=["write"])
    first = checkrein("chat", file, stdin="Hi.\nWrite.\nUnread.\n")
    checkrein(*printed(first, "approve"))
    second = checkrein(*printed(first, "chat"), stdin="Thanks.\n")
    assert (first.returncode, second.returncode, second.stdout, (tmp_path / "note").exists()) == (
        3,
        0,
        "Written.\nBye.\n",
        True,
    )


def test_show_keeps_remote_text_as_text_in_every_form(checkrein, agent_file):
    rules = [{"type": "length", "max_words": 99}]
    checkrein(
        "run",
        agent_file(model="mock", script=[{"calls": [{"name": HOSTILE}]}, HOSTILE * 20], guardrails=rules),
        HOSTILE,
        "--id",
        "r",
    )
    text, data, page = (checkrein("show", "r", *form).stdout for form in ([], ["--json"], ["--html"]))
    assert all(words in text for words in ("turn 2", "guardrail length passed", "tokens", "$0.0000", "\\x1b[2J"))
    assert (json.loads(data)["events"][0]["prompt"]["content"][0]["text"], "\x1b" in text + data + page) == (
        HOSTILE,
        False,
    )
    tags = set()
    parser = type("Tags", (HTMLParser,), {"handle_starttag": lambda _, tag, __: tags.add(tag)})()
    parser.feed(page)
    assert ("details" in tags, tags & {"script", "img", "a", "link"}) == (True, set())


@pytest.mark.parametrize(
    ("tamper", "words"),
    [
        (
            "UPDATE events SET body = replace(body, '\"turn\":1', '\"turn\":7')",
            "Event 3 (ModelRequested) does not match",
        ),
        ("DELETE FROM events WHERE number = 2", "Event 2 is missing"),
        ("DELETE FROM events WHERE number = 5", "Event 5 is missing"),
        ("UPDATE blobs SET data = 'other'", "Event 4 (ModelResponded) has a large value"),
    ],
)
def test_verify_names_the_first_broken_event(tamper, words, checkrein, agent_file, journal):
    checkrein("run", agent_file(model="mock", script=["x" * 9000]), "Go.", "--id", "r")
    assert checkrein("show", "r", "--verify").returncode == 0
    sql(journal, tamper)
    done = checkrein("show", "r", "--verify")
    assert (done.returncode, words in done.stdout, words in checkrein("show", "r").stdout) == (1, True, True)


def test_pruning_spares_what_can_be_resumed_unless_told(checkrein, agent_file, journal):
    assert checkrein("runs").returncode == 0
    checkrein("run", agent_file(model="mock", script=["planted" * 999]), "Go.", "--id", "done")
    checkrein("run", agent_file(model="mock", script=[WRITE], ask=["write"]), "Go.", "--id", "waits")
    for options, left in [(["1"], ["waits", "done"]), (["0"], ["waits"]), (["0", "--unfinished"], [])]:
        checkrein("runs", "--prune", *options)
        assert [run["id"] for run in json.loads(checkrein("runs", "--json").stdout)] == left
    assert b"planted" not in everything_in(journal)


def test_export_and_replay(checkrein, agent_file, tmp_path):
    settings = {"model": "mock", "script": [WRITE, "Done."], "tools": ["write"]}
    checkrein("run", agent_file(**settings), "Go.", "--id", "r")
    (tmp_path / "note").unlink()
    assert [checkrein("export", "r", "run.json").returncode for _ in range(2)] == [0, 2]
    assert (checkrein("replay", "run.json").stdout, (tmp_path / "note").exists()) == ("Done.\n", False)
    agent_file(**settings, system="New.")
    changed = checkrein("replay", "run.json")
    assert (changed.returncode, '+  "New."' in changed.stderr) == (1, True)


def test_a_reason_is_redacted_and_replay_needs_no_variables(checkrein, agent_file, server, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "the-shops-own-key")
    monkeypatch.setenv("SHOP_URL", server.url)
    server.play(says("ollama", calls=[("a", "write", {"file_path": "a", "content": "b"})]), says("ollama", "No."))
    file = agent_file(model="ollama/m", api_key="${SHOP_KEY}", base_url="${SHOP_URL}", ask=["write"])
    paused = checkrein("run", file, "Go.", "--id=-7")
    verb, *rest = printed(paused, "deny")
    assert checkrein(verb, "--reason", "Not with the-shops-own-key.", *rest).returncode == 0
    assert checkrein(*printed(paused, "resume")).stdout == "No.\n"
    checkrein("export", "--", "-7", path := tmp_path / "run.json")
    assert "Not with [redacted]." in path.read_text()
    assert "the-shops-own-key" not in path.read_text()
    monkeypatch.delenv("SHOP_KEY")
    monkeypatch.delenv("SHOP_URL")
    assert checkrein("replay", path).stdout == "No.\n"


@pytest.mark.parametrize("lost", [1, 4])
def test_a_run_that_has_lost_an_event_can_still_be_shown(lost, checkrein, agent_file, journal):
    checkrein("run", agent_file(model="mock", script=[WRITE, "Done."], tools=["write"]), "Go.", "--id", "r")
    sql(journal, f"DELETE FROM events WHERE number = {lost}")
    for form in ([], ["--json"], ["--html"]):
        assert f"Event {lost} is missing" in checkrein("show", "r", *form).stdout


def test_the_variable_can_turn_the_journal_off(checkrein, agent_file, tmp_path, monkeypatch):
    monkeypatch.setenv("CHECKREIN_JOURNAL", "off")
    assert checkrein("run", agent_file(model="mock"), "Go.").returncode == 0
    assert ("journal is off" in checkrein("runs").stderr, (tmp_path / "off").exists()) == (True, False)


def test_a_program_with_a_journal_pauses_even_at_a_terminal(tmp_path):
    (tmp_path / "server.py").write_text("""
import os
from checkrein import Agent, Mock
script = Mock([Mock.call("write", file_path="a", content="b")])
print(Agent(script, ask=["write"], journal=os.environ["CHECKREIN_JOURNAL"]).run_sync("Go.").status)
""")
    assert pexpect.run(f"{sys.executable} server.py", cwd=tmp_path, timeout=60).strip() == b"paused"
