"""What the command line shows of progress and of checks."""

import pexpect

SHOP = """
import threading
from checkrein import Agent, Mock, Regex, RunContext

def search(wait: bool, run: RunContext) -> str:
    run.progress("Shelf 1\\x1b[2J")
    return "found" if not wait else threading.Event().wait()

no_cards = Regex(r"\\d{16}", negate=True, streaming=True, on_failure="fail")
leaks = Agent(Mock([Mock.call("search", wait=False), "It is 4111111111111111."]), tools=[search], guardrails=no_cards)
waits = Agent(Mock([Mock.call("search", wait=True)]), tools=[search])
asks = Agent(Mock(["Noted."]), input_guardrails=Regex("refund", negate=True, on_failure="escalate"))
"""


def test_a_pipe_gets_progress_on_stderr_and_no_streamed_text_on_stdout(checkrein, tmp_path):
    (tmp_path / "shop.py").write_text(SHOP)
    done = checkrein("run", "shop.py:leaks", "Go.")
    assert (done.returncode, done.stdout) == (1, "")
    assert "… search: Shelf 1\\x1b[2J" in done.stderr
    assert "4111" not in done.stderr


def test_a_terminal_shows_progress_while_the_call_runs(terminal, tmp_path):
    (tmp_path / "shop.py").write_text(SHOP)
    child = terminal("run", "shop.py:waits", "Go.")
    child.expect_exact("search: Shelf 1\\x1b[2J")
    child.terminate(force=True)
    child.expect(pexpect.EOF)


def test_an_escalated_prompt_is_approved_from_another_process(checkrein, tmp_path):
    (tmp_path / "shop.py").write_text(SHOP)
    paused = checkrein("run", "shop.py:asks", "A refund.", "--id", "r")
    assert paused.returncode == 3
    assert all(words in paused.stderr for words in ("A refund.", "checkrein approve r prompt_checks"))
    assert checkrein("approve", "r").returncode == 0
    assert checkrein("resume", "r").stdout == "Noted.\n"
    assert "input guardrail regex failed (escalate)" in checkrein("show", "r").stdout
