"""Builds an agent's plan from its keywords, and refuses all that can be seen to be wrong before a run."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from .answer.completion import Completion
from .answer.finishing import Finishing
from .answer.guardrails import Judge
from .answer.judging import guard_for, judge_system_prompt
from .answer.output import OutputType
from .errors import SetupError, did_you_mean
from .journal.address import journal_address
from .journal.origin import defining_module
from .providers.choice import choose_model
from .providers.mock import Mock, MockModel
from .providers.model import Model
from .providers.table import PROVIDERS, canonical_provider, key_from_environment, reasons_unasked
from .redaction import Secrets
from .remote.gate import Gate
from .remote.lock import Lock
from .remote.server import name_servers
from .run.plan import Plan
from .run.pool import Pool
from .settings import Limits, Settings
from .skills import SkillPaths, load_skills, skills_prompt
from .tools.builtins.pager import PAGER_TOOL
from .tools.kit import Kit
from .tools.toolbox import name_tools


def assemble(
    model: str | Mock | None,
    *,
    tools: Iterable[Any] = (),
    output: Any = None,
    skills: SkillPaths = (),
    client: Any = None,
    on_approval: Callable[..., Any] | None = None,
    on_prompt: Callable[..., Any] | None = None,
    **values: Any,
) -> Plan:
    settings = Settings(**values)
    for name, handler in (("on_approval", on_approval), ("on_prompt", on_prompt)):
        if handler is not None and not callable(handler):
            raise SetupError(f"{name} must be a function.")
    loaded = load_skills(skills or ())
    kit = Kit(tools or (), settings, loaded)
    typed = None if output is None or output is str else OutputType(output)
    finishing = Finishing(settings.completion or Completion(mode="natural"), typed, complete_named=kit.complete_named)
    reserved = [finishing.tool.name] if finishing.tool else []
    name_tools([*kit.local, PAGER_TOOL], reserved)  # Refuses two of one name.
    if settings.tool_choice == "required" and not (kit.local or kit.servers or reserved):
        raise SetupError("tool_choice is 'required', but the agent has no tools.", setting=("tool_choice",))
    if settings.tool_choice == "none" and finishing.completion.mode == "explicit":
        raise SetupError(
            "Explicit completion is a tool call, which tool_choice 'none' forbids.", setting=("tool_choice",)
        )
    # Every provider's key, not just this one's: a tool that prints the environment must not pass them on.
    secrets = Secrets(map(key_from_environment, PROVIDERS))
    secrets.add(settings.api_key.get_secret_value().strip() if settings.api_key else None)
    secrets.add(*(secret for server in kit.servers for secret in server.secrets()))
    chosen = choose_model(model, settings, client)
    can_read = any(tool.built_in and tool.name == "read" for tool in kit.local)
    judge_plan = partial(_judge_plan, chosen, settings, client, secrets)
    lock = Lock(settings.lock.expanduser().absolute(), settings.name or "agent") if settings.lock else None
    plan = Plan(
        settings=settings,
        model=chosen,
        pool=Pool(chosen, secrets, [*kit.local, PAGER_TOOL], name_servers(kit.servers, secrets), reserved, lock),
        gate=Gate(settings.preflight),
        secrets=secrets,
        finishing=finishing,
        system="\n\n".join(filter(None, [*skills_prompt(loaded, can_read_files=can_read), settings.system])),
        guards=[guard_for(rule, judge_plan) for rule in settings.guardrails],
        sub_agents=kit.sub_agents,
        asks_approval=any(tool.ask for tool in kit.local) or any(server.ask for server in kit.servers),
        asks_questions=any(tool.built_in and tool.name == "prompt" for tool in kit.local),
        on_approval=on_approval,
        on_prompt=on_prompt,
        root=kit.root,
        module=defining_module(),
    )
    plan.save_in(None if settings.journal is None else journal_address(settings.journal))
    for helper in plan.with_helpers() if settings.limits.max_cost_usd else ():
        if helper.model.pricing is None:
            raise SetupError(
                f"limits.max_cost_usd cannot be kept, because {helper.model.name} has no known price. Give its dollars "
                "per million tokens: price={'input': ..., 'output': ...}.",
                setting=("limits", "max_cost_usd"),
            )
    return plan


def _judge_plan(agents: Model, settings: Settings, client: Any, secrets: Secrets, rule: Judge) -> Plan:
    """A judge is a run with no tools. On the agent's provider, it connects as the agent does."""
    model = rule.model or (agents.mock if isinstance(agents, MockModel) else agents.name)
    known = {"mock", *(provider.name for provider in PROVIDERS)}
    if isinstance(model, str) and canonical_provider(model.partition("/")[0]) not in known:
        if (
            "/" in model
            and (hint := did_you_mean(model.partition("/")[0], known))
            and "/" not in agents.name.partition("/")[2]
        ):
            raise SetupError(f"The judge's model {model!r} names no provider.{hint}", setting=("guardrails",))
        model = f"{agents.provider_name}/{model}"
    if isinstance(agents, MockModel) and isinstance(model, str):
        model = agents.mock  # An agent that is tried on the mock must not call a real judge.
    shared = not isinstance(model, str) or canonical_provider(model.partition("/")[0]) == agents.provider_name
    reasons = isinstance(model, str) and reasons_unasked(model)
    own = Settings(
        max_turns=1,
        max_tokens=rule.max_tokens or (4096 if reasons else 150),
        temperature=rule.temperature if reasons else rule.temperature or 0,
        limits=Limits(max_duration_secs=rule.timeout),
        network=settings.network,
        base_url=settings.base_url if shared else None,
        api_key=settings.api_key if shared else None,
        price=rule.price or (settings.price if model == agents.name or not isinstance(model, str) else None),
    )
    chosen = choose_model(model, own, client if shared else None)
    return Plan(
        settings=own,
        model=chosen,
        pool=Pool(chosen, secrets),
        gate=Gate(None),
        secrets=secrets,
        finishing=Finishing(Completion(mode="natural"), None),
        system=judge_system_prompt(rule),
    )
