"""Builds an agent's configuration from its settings, and refuses all that can be seen to be wrong before a run."""

from dataclasses import replace

from .._base.errors import SetupError, did_you_mean
from .._base.secrets import Secrets
from ..answer.completion import Completion
from ..answer.guardrails import Judge
from ..answer.output import OutputType
from ..answer.output_tool import OutputTool
from ..builtins.pager import pager_tool
from ..executor.hooks import HookChain
from ..journal.journal import Journal, MemoryJournal
from ..journal.origin import AgentSource
from ..loop.config import AgentConfig
from ..loop.guardrails import judge_system_prompt
from ..loop.limits import check_ceiling
from ..loop.settings import AgentSettings, Limits
from ..models.base import Model, SharedConnection
from ..models.mock import Mock
from ..models.providers import PROVIDERS, canonical_provider, environment_secrets
from ..servers.build import name_servers
from ..servers.gate import Gate
from ..servers.lock import Lock
from ..servers.toolset import ServerToolset
from ..tools.toolset import name_tools
from .skills import load_skills, skills_prompt
from .tools import SortedTools


def build(model: str | Model | None, settings: AgentSettings, source: AgentSource) -> AgentConfig:
    skills, lock = load_skills(settings.skills or ()), _lock(settings)
    given = SortedTools(settings, skills, lock)
    output_tool = _output_tool(settings, given)
    reserved = [output_tool.tool.name] if output_tool.tool else []
    tools = name_tools([*given.local, pager_tool(settings.max_result_chars)], reserved)

    secrets = environment_secrets()
    secrets.add(*(it.get_secret_value().strip() for it in (settings.api_key, *settings.secrets) if it))
    secrets.add(*(secret for server in given.servers for secret in server.secrets()), *source.secrets)
    chosen, gate = _model(model, settings, secrets), Gate(settings.preflight)
    journal = MemoryJournal() if settings.journal is None else Journal(settings.journal, secrets=secrets)
    sub_agents = {name: _under(below, gate, lock, name) for name, below in given.sub_agents.items()}
    can_read = any(tool.built_in and tool.name == "read" for tool in given.local)
    config = AgentConfig(
        settings=settings,
        model=chosen,
        connection=SharedConnection(chosen),
        secrets=secrets,
        output_tool=output_tool,
        system="\n\n".join(filter(None, [*skills_prompt(skills, can_read_files=can_read), settings.system])),
        tools=tools,
        servers=ServerToolset(
            name_servers(given.servers, secrets),
            secrets,
            [gate],
            [("", lock)] if lock else [],
            below=[server for it in sub_agents.values() for server in (*it.servers.servers, *it.servers.below)],
        ),
        toolsets=given.toolsets,
        sub_agents=sub_agents,
        judges={
            place: _judge(rule, chosen, settings, secrets)
            for place, rule in enumerate(settings.guardrails, 1)
            if isinstance(rule, Judge)
        },
        hooks=HookChain.of(settings.hooks),
        journal=journal,
        root=given.root,
        source=source,
    )
    if (ceiling := settings.limits.max_cost_usd) is not None:
        for helper in config.with_helpers():
            check_ceiling(helper, ceiling)
    return config


def refuse_other_journals(config: AgentConfig) -> None:
    for name, below in config.sub_agents.items():
        if isinstance(below.journal, Journal) and below.journal != config.journal:
            raise SetupError(
                f"The sub-agent {name!r} has a journal of its own, but its runs are saved in their parent's. Give that "
                "journal to the parent, or none to the sub-agent."
            )


def _lock(settings: AgentSettings) -> Lock | None:
    if settings.lock is None or isinstance(settings.lock, Lock):
        return settings.lock
    return Lock(settings.lock.expanduser().absolute(), settings.name or "agent")


def _under(config: AgentConfig, gate: Gate, lock: Lock | None, name: str) -> AgentConfig:
    """A sub-agent, and all below it, as bound by its parent's gate and lock."""
    sub_agents = {own: _under(below, gate, lock, name) for own, below in config.sub_agents.items()}
    return replace(config, servers=config.servers.under(gate, lock, name), sub_agents=sub_agents)


def _output_tool(settings: AgentSettings, given: SortedTools) -> OutputTool:
    typed = None if settings.output is None or settings.output is str else OutputType(settings.output)
    made = OutputTool(settings.completion or Completion(mode="natural"), typed, complete_named=given.complete_named)
    if settings.tool_choice == "required" and not (given.local or given.servers or given.toolsets or made.tool):
        raise SetupError("tool_choice is 'required', but the agent has no tools.", setting=("tool_choice",))
    if settings.tool_choice == "none" and made.completion.mode == "explicit":
        raise SetupError(
            "Explicit completion is a tool call, which tool_choice 'none' forbids.", setting=("tool_choice",)
        )
    return made


def _model(model: str | Model | None, settings: AgentSettings, secrets: Secrets) -> Model:
    if isinstance(model, str) and model.partition("/")[0].strip().lower() == "mock":
        return Mock()
    if isinstance(model, Model):
        if not isinstance(model, Mock) and (settings.base_url or settings.api_key or settings.client):
            raise SetupError(f"base_url, api_key and client are for providers. Give them to {type(model).__name__}.")
        return model
    if not isinstance(model, str | None):
        raise SetupError(
            f"model is 'provider/model', a Mock or a Model; got {type(model).__name__}. An SDK client goes in client=."
        )
    from ..models.http_model import HttpModel  # The HTTP stack is slow to load, and the mock needs none of it.

    return HttpModel(model, settings, settings.client, secrets)


def _judge(rule: Judge, agents: Model, settings: AgentSettings, secrets: Secrets) -> AgentConfig:
    """A judge is a run with no tools. On the agent's provider, it connects as the agent does."""
    model = _judges_model(rule, agents)
    shared = isinstance(model, str) and canonical_provider(model.partition("/")[0]) == agents.provider_name
    own = AgentSettings(
        max_turns=1,
        max_tokens=rule.max_tokens,  # Any model may reason before its verdict, so the default is an agent's.
        temperature=rule.temperature,
        limits=Limits(max_duration_secs=rule.timeout),
        network=settings.network,
        price=rule.price or (settings.price if model in (agents, agents.name) or isinstance(model, Mock) else None),
        **{name: getattr(settings, name) for name in ("base_url", "api_key", "client") if shared},
    )
    return AgentConfig(
        settings=own,
        model=(chosen := _model(model, own, secrets)),
        connection=SharedConnection(chosen),
        secrets=secrets,
        output_tool=OutputTool(Completion(mode="natural"), None),
        system=judge_system_prompt(rule),
        servers=ServerToolset([], secrets, []),
    )


def _judges_model(rule: Judge, agents: Model) -> str | Model:
    if isinstance(rule.model, Model):
        return rule.model
    known = {"mock", *(provider.name for provider in PROVIDERS)}
    model, names_provider = rule.model, canonical_provider((rule.model or "").partition("/")[0]) in known
    if model and not names_provider:
        hint = "/" in model and did_you_mean(model.partition("/")[0], known)
        if hint and "/" not in agents.name.partition("/")[2]:
            raise SetupError(f"The judge's model {model!r} names no provider.{hint}", setting=("guardrails",))
    if isinstance(agents, Mock):  # An agent that is tried on the mock must not call a real judge.
        return agents
    from ..models.http_model import HttpModel

    is_a_providers = isinstance(agents, HttpModel)
    if not model:
        return agents.name if is_a_providers else agents
    if not (names_provider or is_a_providers):
        raise SetupError(f"The judge's model {model!r} names no provider.", setting=("guardrails",))
    return model if names_provider else f"{agents.provider_name}/{model}"
