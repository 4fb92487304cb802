"""Sorts the `tools` keyword by kind, and applies `ask`."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import SetupError, did_you_mean
from ..run.plan import Plan
from ..settings import Settings
from ..skills import Skill
from .a2a.settings import A2ASettings
from .agents import agent_tool
from .base import Tool
from .function import FunctionOptions, FunctionTool, function_tool
from .mcp.settings import MCPSettings


class Kit:
    """The `tools` keyword, sorted by kind."""

    def __init__(self, given: Iterable[Any], settings: Settings, skills: list[Skill]) -> None:
        if isinstance(given, str | MCPSettings | A2ASettings) or not isinstance(given, Iterable):
            raise SetupError("tools must be a list, even of one.")
        self.local: list[Tool] = []
        self.servers: list[MCPSettings | A2ASettings] = []
        self.sub_agents: dict[str, Plan] = {}
        self.complete_named = False
        self.root: str | None = None
        """Where the file tools work, if there are any."""
        self._settings = settings
        self._folders = [skill.folder for skill in skills if skill.folder]
        self._protect = [
            *settings.protect,
            *([settings.lock.absolute()] if settings.lock else []),
            *(skill.folder or skill.file for skill in skills),
        ]
        for one in given:
            self._add(one)
        for name in settings.ask:
            self._ask_about(name)

    def _add(self, given: Any) -> None:
        target, options = (
            (given.function, given.options) if isinstance(given, FunctionTool) else (given, FunctionOptions())
        )
        if isinstance(given, MCPSettings | A2ASettings):
            self.servers.append(given)
        elif isinstance(plan := getattr(target, "_plan", None), Plan):
            _refuse_lookalike(target)
            named: dict[str, Any] = {"name": plan.settings.name, "description": plan.settings.description}
            self.local.append(agent_tool(plan, FunctionOptions(**named | options.model_dump(exclude_unset=True))))
            self.sub_agents[self.local[-1].name] = plan
        elif isinstance(target, str):
            self._add_builtin(target, options)
        elif callable(target):
            self.local.append(function_tool(given))
        else:
            raise SetupError(
                f"A tool is a function, a built-in's name, a server or an agent; got {type(target).__name__}."
            )

    def _add_builtin(self, written: str, options: FunctionOptions) -> None:
        from .builtins.catalog import FILE_TOOLS, builtin_name, builtin_tool
        from .builtins.workspace import Workspace

        name, changes = builtin_name(written), options.model_dump(exclude_unset=True)
        if "name" in changes or (name == "complete" and changes):
            raise SetupError(f"The built-in {name!r} does not take those options.", setting=("tools", written))
        if not (root := Path(os.path.expanduser(self._settings.root or ""))).is_dir():
            raise SetupError(f"root is not a folder: {root}", setting=("root",))
        if name == "complete":
            self.complete_named = True
        elif changes or not any(tool.built_in and tool.name == name for tool in self.local):
            workspace = Workspace(root, readable=self._folders, protected=[root / path for path in self._protect])
            self.root = str(workspace.root) if name in FILE_TOOLS else self.root
            self.local.append(replace(builtin_tool(name, workspace), **changes))

    def _ask_about(self, written: str) -> None:
        """`ask` names tools that the agent has, or built-ins, which it then has."""
        names = [tool.name for tool in self.local]
        if written not in names:
            from .builtins.catalog import NAMES

            if (name := written.lower().removeprefix("nika:")) not in NAMES or name == "complete":
                hint = did_you_mean(written, [*names, *NAMES]) or " A server's tools go in its own `ask`."
                raise SetupError(f"`ask` names {written!r}, which is not a tool here.{hint}", setting=("ask", written))
            self._add(written := name)
        self.local = [replace(tool, ask=True) if tool.name == written else tool for tool in self.local]


def _refuse_lookalike(given: object) -> None:
    """A sub-agent is run from its settings alone, so a chat's history or a subclass's `run` would be ignored."""
    from ..agent import Agent

    if getattr(type(given), "run", None) is not Agent.run:
        what, method = ("overrides `run`", "run") if isinstance(given, Agent) else ("is a chat", "send")
        raise SetupError(
            f"A tool {what}, which a sub-agent would ignore. Pass a function that awaits its `{method}`; that run "
            "still spends this agent's limits."
        )
