from pathlib import Path

from checkrein import Agent, Mock, tool


def refund() -> str:
    Path("out.txt").write_text(__file__)
    return "Refunded."


clerk = Agent(Mock([Mock.call("refund"), "Done."]), name="clerk", tools=[tool(refund, ask=True), "read"])
agent = Agent(Mock([Mock.call("clerk", prompt="Refund."), "Written."]), tools=[clerk])
