"""`check`, `init`, `schema` and `demo`."""

import json

import jsonschema_rs
import pytest
from ruamel.yaml import YAML

from checkrein.cli.editor_schema import editor_schema


def test_check_lists_the_tools_with_no_key_and_no_model_call(checkrein, agent_file, server, scripted):
    tools = {"test": {"command": scripted().command, "allow": ["echo", "picture"]}}
    done = checkrein("check", agent_file(mcp=tools))
    assert (done.returncode, server.received) == (0, [])
    assert [line.split()[0] for line in done.stdout.splitlines()[3:]] == ["echo", "picture"]
    assert "set ANTHROPIC_API_KEY" in checkrein("check", agent_file(model="claude", base_url=None)).stdout
    assert checkrein("check", agent_file(model=None, base_url=None)).returncode == 0


TEAM = """
from checkrein import Agent, Quota, Rule, tool

def refund(amount: float): "Pay back."
def inbox(): "Read mail."

clerk = Agent("mock", tools=[refund], rules=[Rule("refund", when="args.amount < 0")])
billing = Agent("mock", name="billing", tools=[refund])
agent = Agent(
    "mock",
    tools=[tool(inbox, labels=["untrusted"]), tool(clerk, name="clerk", description="Ask.")],
    handoffs=[tool(billing, description="Pass on.")],
    rules=[Rule("ref*", when="args.amount > 100", then="ask"), Quota("refund", max=3)],
)
"""


def test_check_shows_each_tool_with_its_labels_and_the_rules_that_bind_it(checkrein, tmp_path):
    (tmp_path / "team.py").write_text(TEAM)
    assert [" ".join(line.split()) for line in checkrein("check", "team:agent").stdout.splitlines()[2:]] == [
        *("Tools: 3", "inbox [labels: untrusted] Read mail.", "clerk Ask.", "transfer_to_billing Pass on."),
        *("Tools of clerk: 1", "refund Pay back.", "deny when args.amount < 0"),
        *("ask when args.amount > 100", "deny above 3 calls a run"),
        *("Tools of billing: 1", "refund Pay back.", "ask when args.amount > 100", "deny above 3 calls a run"),
    ]


def test_check_refuses_a_rule_on_a_tool_that_the_server_turns_out_not_to_have(checkrein, agent_file, scripted):
    done = checkrein(
        "check", agent_file(mcp={"test": {"command": scripted().command, "allow": "*"}}, rules=[{"tool": "ecko"}])
    )
    assert (done.returncode, "agent.yaml:1: rules: 'ecko' matches no tool. Did you mean 'echo'?" in done.stderr) == (
        2,
        True,
    )


@pytest.mark.parametrize("command", ["check", "run", "chat"])
def test_a_misspelt_tool_gives_file_line_and_the_nearest_name(command, checkrein, scripted, tmp_path):
    text = f"model: mock\nprompt: Go.\nmcp:\n  test:\n    command: {json.dumps(scripted().command)}\n"
    (tmp_path / "agent.yaml").write_text(text + "    allow:\n      - echo\n      - pictur\n")
    done = checkrein(command, "agent.yaml")
    assert done.returncode == 2
    assert done.stderr.startswith("error: agent.yaml:8: ")
    assert "Did you mean 'picture'?" in done.stderr


def test_init_writes_a_file_that_runs_and_never_overwrites_one(checkrein, tmp_path):
    assert checkrein("init").returncode == 0
    assert "Say hello" in checkrein("run", "agent.yaml").stdout
    written = (tmp_path / "agent.yaml").read_text()
    assert checkrein("init", "--model", "groq").returncode == 2
    assert (tmp_path / "agent.yaml").read_text() == written
    jsonschema_rs.validate(json.loads((tmp_path / "checkrein.schema.json").read_text()), YAML(typ="safe").load(written))


def test_init_imports_servers_and_leaves_their_secrets_out(checkrein, scripted, tmp_path, monkeypatch):
    program, *args = scripted().command
    servers = {
        "test": {"command": program, "args": args, "env": {"SHOP_TOKEN": "planted-token"}},
        "old": {"type": "sse", "url": "http://127.0.0.1:9/sse"},
    }
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    done = checkrein("init", "--from", "mcp.json")
    assert "Set SHOP_TOKEN" in done.stderr
    assert "old was left out" in done.stderr
    assert "planted" not in done.stderr + (tmp_path / "agent.yaml").read_text()
    monkeypatch.setenv("SHOP_TOKEN", "planted-token")
    assert "echo" in checkrein("check", "agent.yaml").stdout


def test_the_shipped_schema_is_current_and_catches_mistakes(checkrein):
    shipped = json.loads(checkrein("schema").stdout)
    assert shipped == editor_schema(), "run `make schema`"
    assert jsonschema_rs.is_valid(shipped, {"mcp": {"git": {"command": ["uvx", "mcp-server-git"], "allow": "*"}}})
    assert not any(jsonschema_rs.is_valid(shipped, wrong) for wrong in ({"modle": "x"}, {"max_turns": 101}))


def test_the_demo_says_that_it_is_scripted_and_answers_from_the_real_server(checkrein):
    done = checkrein("demo")
    assert (done.returncode, "scripted" in done.stderr.splitlines()[0]) == (0, True)
    assert "Order 1043, the teapot, is in transit." in done.stdout
    assert done.stderr.index("Look the order up first.") < done.stderr.index("when args.amount > 25")
    assert "Refunded 39.50 for order 1042." in done.stdout
    assert ("✗ guardrail length" in done.stderr, "great pleasure" in done.stdout + done.stderr) == (True, False)
