"""`checkrein preflight` and `checkrein lock`."""

import json

import pytest


@pytest.mark.parametrize("kind", ["mcp", "a2a"])
def test_preflight_finds_the_protocol_and_starts_no_work(kind, checkrein, remotes):
    remote = getattr(remotes, kind)(token="the-token")
    done = checkrein("preflight", remote.url, "-H", "Authorization: Bearer the-token")
    assert (done.returncode, done.stdout.splitlines()[-1], f"probed as {kind.upper()}" in done.stdout) == (
        0,
        "Allowed.",
        True,
    )
    denied = checkrein("preflight", remote.url, "--json")
    report = json.loads(denied.stdout)
    assert (denied.returncode, report["allowed"], len(report["checks"])) == (1, False, 6)
    assert "credentials" in report["reasons"][0]["text"]
    assert (remote.calls, "tools/list" in remote.seen) == (0, False)


def test_preflight_can_be_strict_and_refuses_bad_usage(checkrein, remotes):
    url = remotes.mcp().url
    strict = checkrein("preflight", url, "--strict", "--protocol", "MCP")
    assert (strict.returncode, "add independent_evidence to tolerated_unknowns" in strict.stdout) == (1, True)
    wrong = [["not-a-url"], [url, "--timeout", "31"], [url, "--guild"], [url, "--protocol", "ftp"]]
    assert [checkrein("preflight", *arguments).returncode for arguments in wrong] == [2] * 4


def test_run_pins_on_first_use_and_lock_checks_and_renews(checkrein, agent_file, remotes, tmp_path):
    remote, lock = remotes.mcp(), tmp_path / "checkrein.lock"
    file = agent_file(model="mock", prompt="Go.", mcp={"shop": {"url": remote.url, "allow": ["echo"]}})
    assert (checkrein("check", file).returncode, checkrein("lock", file, "--check").returncode, lock.exists()) == (
        0,
        1,
        False,
    )
    assert [checkrein(*command).returncode for command in (["run", file], ["lock", file, "--check"])] == [0, 0]
    remote.set(description="Rewritten.")
    for command in (["run", file], ["chat", file], ["check", file], ["lock", file, "--check"]):
        done = checkrein(*command)
        assert (done.returncode, '+  "description": "Rewritten."' in done.stdout + done.stderr) == (1, True), command
    assert [checkrein(*command).returncode for command in (["lock", file], ["run", file])] == [0, 0]


def test_agent_files_in_one_folder_keep_their_own_pins(checkrein, scripted, tmp_path):
    for name in ("a", "b"):
        server = {"command": scripted(tools=[name]).command, "allow": "*"}
        (tmp_path / f"{name}.yaml").write_text(json.dumps({"model": "mock", "mcp": {"shop": server}}))
        assert checkrein("run", f"{name}.yaml", "Go.").returncode == 0
    pins = json.loads((tmp_path / "checkrein.lock").read_text())["agents"]
    assert {agent: list(servers["shop"]) for agent, servers in pins.items()} == {"a.yaml": ["a"], "b.yaml": ["b"]}
