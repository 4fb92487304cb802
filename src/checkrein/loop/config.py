"""All that an agent's runs have in common."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

from .._base.errors import CheckreinError, SetupError
from .._base.secrets import Secrets
from ..answer.output_tool import OutputTool
from ..executor.hooks import HookChain
from ..journal.journal import Journal, MemoryJournal
from ..journal.origin import AgentSource, name_in_module
from ..models.base import Model, SharedConnection
from ..models.prices import Pricing, fixed_pricing
from ..servers.toolset import ServerToolset
from ..tools.base import Tool
from ..tools.context import RunContext
from ..tools.toolset import ToolRegistry, Toolset, open_tools
from .settings import AgentSettings


@dataclass(frozen=True, kw_only=True, eq=False)
class AgentConfig:
    """An agent's settings, checked and put to use. `config/build.py` makes it, and nothing changes it."""

    settings: AgentSettings
    model: Model
    connection: SharedConnection
    secrets: Secrets
    output_tool: OutputTool
    system: str | None
    """The skills and the system prompt."""
    tools: Mapping[str, Tool] = field(default_factory=dict)
    """Functions, built-ins and sub-agents, by the names that the model knows."""
    servers: ServerToolset
    toolsets: Sequence[Toolset] = ()
    """The user's own."""
    sub_agents: Mapping[str, AgentConfig] = field(default_factory=dict)
    judges: Mapping[int, AgentConfig] = field(default_factory=dict)
    """By the place of each among the guardrails, counted from 1."""
    hooks: HookChain = field(default_factory=HookChain)
    journal: Journal | MemoryJournal = field(default_factory=MemoryJournal)
    root: str | None = None
    """Where the file tools work, if there are any."""
    source: AgentSource = field(default_factory=AgentSource)

    @cached_property
    def pricing(self) -> Pricing | None:
        return fixed_pricing(self.settings.price) if self.settings.price else self.model.pricing

    @cached_property
    def redacted_system(self) -> str | None:
        return self.system and self.secrets.redact(self.system)

    @property
    def max_tokens(self) -> int | None:
        return self.settings.max_tokens or self.model.max_tokens

    @property
    def holds_answers(self) -> bool:
        """Whether text is kept from readers until it is accepted."""
        return bool(self.settings.guardrails) or self.output_tool.can_reject

    @property
    def all_toolsets(self) -> list[Toolset]:
        return [*[self.servers] * bool(self.servers.servers or self.servers.below), *self.toolsets]

    def open_tools(self, run: RunContext) -> AbstractAsyncContextManager[ToolRegistry]:
        reserved = [self.output_tool.tool.name] if self.output_tool.tool else []
        return open_tools(run, self.tools, self.all_toolsets, reserved)

    @property
    def source_name(self) -> str | None:
        """The agent's file or `module:attr`, if it has either."""
        return self.source.name or name_in_module(self.source.module, self)

    def with_sub_agents(self, path: str = "") -> Iterator[tuple[str, AgentConfig]]:
        """This agent and those below it, each with the prefix that its servers have in this one's lock."""
        yield path, self
        for name, config in self.sub_agents.items():
            yield from config.with_sub_agents(f"{path}{name}/")

    def with_helpers(self) -> Iterator[AgentConfig]:
        """This agent, and every sub-agent and judge below it."""
        yield self
        for config in (*self.sub_agents.values(), *self.judges.values()):
            yield from config.with_helpers()

    def map(self, change: Callable[[AgentConfig], AgentConfig]) -> AgentConfig:
        """A copy with `change` applied to this agent, and to every sub-agent and judge below it."""
        sub_agents = {name: config.map(change) for name, config in self.sub_agents.items()}
        judges = {place: config.map(change) for place, config in self.judges.items()}
        return replace(change(self), sub_agents=sub_agents, judges=judges)

    @contextmanager
    def redacting_errors(self) -> Iterator[None]:
        """Make our errors fit to show: placed in the agent file, and with no secret."""
        try:
            yield
        except CheckreinError as error:
            if isinstance(error, SetupError) and self.source.place:
                error.locate(self.source.place)
            error.args = (self.secrets.redact(str(error)),)
            error.__context__ = None  # A library's own error is not redacted.
            raise
