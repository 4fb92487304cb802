"""A scripted BeeAI ChatModel, and short ways to build a guarded agent."""

import copy
import json
import uuid
from contextlib import asynccontextmanager

from a2a.types import AgentCard
from beeai_framework.agents.requirement import RequirementAgent
from beeai_framework.backend import AssistantMessage, ChatModel, ChatModelOutput, MessageToolCallContent

from checkrein_beeai import AgentGuildPreflightRequirement, PreflightClient, a2a_binding, mcp_bindings

OLDER_BEEAI = hasattr(AgentCard, "model_validate")  # Before 0.1.87, on a2a-sdk 0.3.
BROKEN = {"protocol_handshake": "failed"}
ARGUMENTS = {"text": "private words", "task": "private words"}


def call(name, **arguments):
    content = MessageToolCallContent(id=uuid.uuid4().hex, tool_name=name, args=json.dumps(arguments))
    return AssistantMessage(content)


class Eager(ChatModel):
    """Calls the tool `wanted` once if it is offered, then answers with that call's result.

    With `stalling`, it answers in plain text while the tool is withheld, which sets off BeeAI's fallback.
    """

    model_id = "eager"
    provider_id = "ollama"

    def __init__(self, wanted="echo", *, stalling=False, before_call=lambda: None):
        super().__init__()
        self.wanted, self.stalling, self.before_call = wanted, stalling, before_call
        self.offers, self.read = [], ""

    def reply(self, input):
        offered = {tool.name: tool for tool in input.tools}
        self.offers.append(self.wanted in offered)
        self.read += str([message.to_plain() for message in input.messages])
        results = [result.result for message in input.messages if message.role == "tool" for result in message.content]
        if not results and self.wanted in offered:
            self.before_call()
            fields = offered[self.wanted].input_schema.model_fields
            return call(self.wanted, **{name: ARGUMENTS[name] for name in fields})
        if not results and self.stalling:
            return AssistantMessage("Let me think.")
        return call("final_answer", response=str(results[-1]) if results else "withheld")

    async def _create(self, input, run):
        return ChatModelOutput(output=[self.reply(input)])

    async def _create_stream(self, input, run):
        yield await self._create(input, run)

    async def clone(self):
        return self


def card_of(agent, **fields):
    if OLDER_BEEAI:
        return AgentCard.model_validate(agent.card | fields)
    from a2a.client.card_resolver import parse_agent_card

    return parse_agent_card(copy.deepcopy(agent.card | fields))


@asynccontextmanager
async def bound(remotes, protocol, **options):
    """A new server, and a binding to it whose tool is named `echo`."""
    if protocol == "a2a":
        server = remotes.a2a(versions=["0.3"], **options)
        yield server, a2a_binding(card_of(server), name="echo", allow_loopback_fixture=True)
    else:
        server = remotes.mcp(**options)
        async with mcp_bindings(server.url, include={"echo"}, allow_loopback_fixture=True) as (binding,):
            yield server, binding


def guard_for(bindings, guild, **settings):
    client = PreflightClient(fixture_origin=guild.url, timeout_seconds=30)
    return AgentGuildPreflightRequirement(bindings, client=client, **settings)


def agent_with(guard, model=None, *others):
    tools = [binding.tool for binding in guard.bindings]
    return RequirementAgent(llm=model or Eager(), tools=tools, requirements=[guard, *others])


async def answer(agent, **options):
    return (await agent.run("The user's own prompt.", **options)).last_message.text
