"""`checkrein backtest`."""

import json
import sqlite3
from contextlib import closing

from checkrein import Agent
from tests.support.needs import ROOT


def test_it_needs_no_key_or_server_and_leaves_out_another_files_runs(checkrein, scripted, tmp_path):
    script = [{"calls": [{"name": "echo", "arguments": {"text": "\x1b[2Jhello"}}]}, "Done."]
    then = {"model": "mock", "script": script, "mcp": {"test": {"command": scripted().command, "allow": ["echo"]}}}
    for name, settings in {"agent": then, "other": {"model": "mock"}}.items():
        (tmp_path / f"{name}.yaml").write_text(json.dumps(settings | {"journal": "runs.db"}))
        assert Agent.from_file(tmp_path / f"{name}.yaml").run_sync("Go.", run_id=name, context={"customer": 7}).ok
    now = {
        "model": "anthropic/claude-sonnet-5",
        "journal": "runs.db",
        "mcp": {"test": {"command": ["not-installed"], "allow": ["echo"], "env": {"TOKEN": "${NOT_SET}"}}},
        "rules": [{"tool": "echo", "when": "args.text.contains('hello')", "then": "ask"}],
    }
    for name in ("agent", "copy"):
        (tmp_path / f"{name}.yaml").write_text(json.dumps(now))
    done = checkrein("backtest", "agent.yaml")
    assert (done.returncode, done.stdout.split()[:3], "\x1b" in done.stdout) == (0, ["ask", "agent", "call_1"], False)
    for words in ("Then: it was made", "1      0  echo: ask when args.text", "Left out 1 run of other agents"):
        assert words in done.stdout
    report = checkrein("backtest", "copy.yaml", "--json", "--context", '{"customer": 7}').stdout
    assert [it["run_id"] for it in json.loads(report)["findings"]] == ["agent"]


def test_it_does_not_write_to_a_journal_even_to_index_it(checkrein, tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as db:
        db.executescript((ROOT / "tests/formats/v1/sqlite.sql").read_text("utf-8"))
    before = (tmp_path / "old.db").read_bytes()
    (tmp_path / "shop.py").write_text(
        "from checkrein import Agent\ndef pay(amount: int): ...\n"
        "agent = Agent('mock', tools=[pay], journal='old.db', rules=[{'tool': 'pay'}])"
    )
    done = checkrein("backtest", "shop:agent", "--context", '{"customer": 7}', "--all-agents")
    assert "deny  finished" in done.stdout
    assert (tmp_path / "old.db").read_bytes() == before
    missing = checkrein("backtest", "shop:agent", "--journal", "none.db")
    assert ("There is no journal" in missing.stderr, (tmp_path / "none.db").exists()) == (True, False)
