"""Approvals at the terminal and by command."""

import pexpect

from tests.support.wire import says


def writes(name, content="x"):
    return says("ollama", calls=[(name, "write", {"file_path": name, "content": content})])


def test_a_person_gives_a_reason_reads_a_diff_edits_and_approves_for_the_chat(terminal, agent_file, server, tmp_path):
    change = {"file_path": "c", "old_string": "one\ntwo", "new_string": "one\n\x1b[2Jthree"}
    server.play(
        writes("a", "line\n" * 300),
        writes("b", "one\ntwo\n"),
        says("ollama", "First."),
        writes("d"),
        says("ollama", calls=[("e", "edit", change)]),
        says("ollama", "Second."),
    )
    child = terminal("chat", agent_file(ask=["write", "edit"]))
    for shown, typed in [
        (["\x1b[?2004h"], "Write."),
        (["+line\r\nThe diff is cut.", "[y/N]"], "n, far too long"),
        (['write {"file_path": "b"}\r\n+one\r\n+two\r\nAllow it?', "[y/N]"], "e"),
        (["JSON object: "], '{"file_path": 7}'),
        (["Nothing was changed. The arguments are not valid", "[y/N]"], "e"),
        (["JSON object: "], '{"file_path": "c"}'),
        (['write {"file_path": "c"}', "[y/N]"], "a"),
        (["First.", "\x1b[?2004h"], "More."),
        ([" one\r\n-two\r\n+\\x1b[2Jthree\r\nAllow it?", "[y/N]"], "y"),
        (["Second.", "\x1b[?2004h"], "/exit"),
    ]:
        for text in shown:
            child.expect_exact(text)
        child.sendline(typed)
    child.expect(pexpect.EOF)
    assert [name for name in "abcd" if (tmp_path / name).exists()] == ["c", "d"]
    assert (tmp_path / "c").read_text() == "one\n\x1b[2Jthree\n"
    assert server.bodies[1]["messages"][-1]["content"].endswith("did not approve it. far too long")


def test_a_question_at_the_terminal_expires(terminal, agent_file, server, tmp_path):
    server.play(writes("a"), says("ollama", "Done."))
    child = terminal("run", agent_file(ask=["write"], approval_timeout=0.3), "Go.")
    child.expect(pexpect.EOF)
    assert (child.wait(), (tmp_path / "a").exists()) == (0, False)
    assert "request expired" in server.bodies[-1]["messages"][-1]["content"]


def test_the_command_edits_a_call_and_show_says_who_decided(checkrein, agent_file, server, tmp_path):
    server.play(writes("a"), says("ollama", "Done."))
    assert (
        "It expires at 20"
        in checkrein("run", agent_file(ask=["write"], approval_timeout=3600), "Go.", "--id", "r").stderr
    )
    refused = checkrein("approve", "r", "--arguments", '{"file_path": "b"}')
    assert (refused.returncode, "content" in refused.stderr) == (2, True)
    checkrein("approve", "r", "--arguments", '{"file_path": "b", "content": "y"}', "--by", "duty-manager")
    assert (checkrein("resume", "r").stdout, (tmp_path / "b").read_text()) == ("Done.\n", "y")
    assert "approved by duty-manager" in checkrein("show", "r").stdout
