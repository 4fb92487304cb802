"""Builds an agent's plan from its keywords, and refuses all that can be seen to be wrong before a run."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from .answer.completion import Completion
from .answer.finishing import Finishing
from .answer.judging import guard_for, judge_plan
from .answer.output import OutputType
from .errors import SetupError
from .journal.address import journal_address
from .journal.origin import defining_module
from .providers.choice import choose_model
from .providers.mock import Mock
from .providers.table import PROVIDERS, key_from_environment
from .redaction import Secrets
from .remote.gate import Gate
from .remote.lock import Lock
from .remote.server import name_servers
from .run.budget import check_ceiling
from .run.plan import Plan
from .run.pool import Pool
from .settings import Settings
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
    secrets.add(*(it.get_secret_value().strip() for it in (settings.api_key, *settings.secrets) if it))
    secrets.add(*(secret for server in kit.servers for secret in server.secrets()))
    chosen = choose_model(model, settings, client)
    can_read = any(tool.built_in and tool.name == "read" for tool in kit.local)
    plan_judge = partial(judge_plan, chosen, settings, client, secrets)
    lock = Lock(settings.lock.expanduser().absolute(), settings.name or "agent") if settings.lock else None
    plan = Plan(
        settings=settings,
        model=chosen,
        pool=Pool(chosen, secrets, [*kit.local, PAGER_TOOL], name_servers(kit.servers, secrets), reserved, lock),
        gate=Gate(settings.preflight),
        secrets=secrets,
        finishing=finishing,
        system="\n\n".join(filter(None, [*skills_prompt(loaded, can_read_files=can_read), settings.system])),
        guards=[guard_for(rule, plan_judge) for rule in settings.guardrails],
        sub_agents=kit.sub_agents,
        asks_approval=any(tool.ask for tool in kit.local) or any(server.ask for server in kit.servers),
        asks_questions=any(tool.built_in and tool.name == "prompt" for tool in kit.local),
        on_approval=on_approval,
        on_prompt=on_prompt,
        root=kit.root,
        module=defining_module(),
    )
    plan.save_in(None if settings.journal is None else journal_address(settings.journal))
    for name, below in plan.sub_agents.items():
        if below.journal not in (None, plan.journal):
            raise SetupError(
                f"The sub-agent {name!r} has a journal of its own, but its runs are saved in their parent's. Give that "
                "journal to the parent, or none to the sub-agent."
            )
    if (ceiling := settings.limits.max_cost_usd) is not None:
        for helper in plan.with_helpers():
            check_ceiling(helper, ceiling)
    return plan
