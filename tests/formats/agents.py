"""The agents whose runs the samples hold. A saved run belongs to its agent, so these must stay as they are."""

import json
import os

from checkrein import A2A, MCP, Agent, Length, Limits, Media, Mock, MockTurn, Usage, run_context, tool

REPORT = "Zoë's report. " * 400
PHOTO = Media(bytes(range(256)) * 9, "image/png")
BUILT_INS = ["read", "glob", "grep", "write", "edit", "log", "emit", "sleep", "assert", "prompt", "spawn_agent"]
paid = []


def report() -> list:
    return [REPORT, PHOTO]


def pay(amount: int) -> str:
    if os.environ.get("DIE_WHILE_PAYING"):
        os._exit(0)
    paid.append((amount, run_context()))
    return "Paid."


def busy(journal, mcp_url, a2a_url, **settings):
    """Does a little of everything, and then waits for an approval inside a sub-agent."""
    cashier = Agent(Mock([Mock.call("pay", amount=5), "Paid."]), name="cashier", tools=[tool(pay, ask=True)])
    script = [
        Mock.error(429),
        MockTurn("Looking.", [Mock.call("report")], thinking="Hm."),
        Mock.error(400, "prompt is too long"),
        [Mock.call("log", level="info", message="Half way."), Mock.call("emit", name="step", payload={"n": 1})],
        [Mock.call("echo", text="Hello."), Mock.call("fraud", message="Is it fair?")],
        "An answer of too many words.",
        Mock.call("cashier", prompt="Pay 5."),
        "All done.",
    ]
    servers = [MCP(mcp_url, name="shop", allow=["echo"]), A2A(a2a_url, name="fraud")]
    return Agent(
        Mock(script),
        system="Be brief.",
        tools=[report, cashier, *servers, *BUILT_INS],
        root="/",  # It is part of what makes an agent the same, and no file tool is called.
        guardrails=[Length(max_words=3)],
        journal=journal,
        **settings,
    )


def paying(journal):
    script = [Mock.call("pay", amount=7), Mock.call("submit_result", total=7)]
    output = {"type": "object", "properties": {"total": {"type": "integer"}}, "required": ["total"]}
    return Agent(Mock(script), name="paying", tools=[pay], output=output, journal=journal)


def asking(journal):
    script = [
        Mock.call("prompt", message="Which colour?"),
        lambda request: json.loads(request.messages[-1].text)["response"],
    ]
    return Agent(
        Mock(script), tools=["prompt"], guardrails=[Length(max_words=1, on_failure="escalate")], journal=journal
    )


def spending(journal, turns):
    script = [
        MockTurn(calls=[Mock.call("pay", amount=9)], usage=Usage(1000, 100)),
        MockTurn("Done.", usage=Usage(500, 50)),
    ]
    limits = Limits(max_turns=turns, max_cost_usd=1)
    return Agent(Mock(script), tools=[pay], price={"input": 1, "output": 10}, limits=limits, journal=journal)


def chatting(journal):
    script = [MockTurn(calls=[Mock.call("report")], thinking="Hm."), "Paris.", "Berlin.", "Rome."]
    return Agent(Mock(script), tools=[report], journal=journal)
