"""Delegating a task to a remote A2A agent, only if its endpoint passes the caller's policy.

Import `delegate`, and give it your own ChatModel and an AgentCard that you chose. By default it tells Agent Guild the
card's URL and applies the strict policy. To tell no one, pass client=LocalProber() with
policy=PreflightPolicy.working_endpoint().
"""

from a2a.types import AgentCard
from beeai_framework.agents.requirement import RequirementAgent
from beeai_framework.backend import ChatModel

from checkrein_beeai import (
    AgentGuildPreflightRequirement,
    LocalProber,
    Observation,
    PreflightClient,
    PreflightPolicy,
    a2a_binding,
)


async def delegate(
    model: ChatModel,
    card: AgentCard,
    task: str,
    *,
    policy: PreflightPolicy | None = None,
    client: PreflightClient | LocalProber | None = None,
    allow_loopback_fixture: bool = False,
) -> tuple[str, tuple[Observation, ...]]:
    """The agent's answer, and the evidence that the run relied on."""
    binding = a2a_binding(card, name="remote_agent", allow_loopback_fixture=allow_loopback_fixture)
    guard = AgentGuildPreflightRequirement([binding], policy=policy, client=client)
    result = await RequirementAgent(llm=model, tools=[binding.tool], requirements=[guard]).run(task)
    return result.last_message.text, guard.evidence


if __name__ == "__main__":
    print(__doc__)
