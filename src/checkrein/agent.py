"""The agent: what users hold."""

import asyncio
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from typing import Any, Generic, Literal, Self

from .chat import Chat
from .errors import SetupError
from .messages import Prompt
from .providers.choice import choose_model
from .providers.mock import Mock
from .providers.table import PROVIDERS, key_from_environment
from .redaction import Secrets
from .result import OutputT, Result
from .run.context import Plan, Run
from .run.loop import execute
from .run.pool import Pool
from .settings import Network, Price, Settings
from .stream import Stream
from .threads import run_blocking
from .tools.base import Tool
from .tools.function import function_tool
from .tools.mcp.settings import MCPSettings
from .tools.toolbox import name_tools


class Agent(Generic[OutputT]):
    """A model, its tools and its settings. Immutable, and able to serve any number of runs at once.

    `model` is `provider/model`; without it, the first provider with a key in the environment is used.
    `async with agent:` or `with agent:` keeps its connections, MCP sessions included, open across runs.
    """

    __slots__ = ("__weakref__", "_holds", "_plan", "_prompt")

    def __init__(
        self: "Agent[str]",
        model: str | Mock | None = None,
        *,
        system: str | None = None,
        tools: Iterable[Callable[..., Any] | MCPSettings] = (),
        base_url: str | None = None,
        api_key: str | None = None,
        client: Any = None,
        max_turns: int = 10,
        max_tokens: int | None = None,
        temperature: float | None = None,
        tool_choice: Literal["auto", "required", "none"] = "auto",
        stop_sequences: Sequence[str] = (),
        extended_thinking: bool | None = None,
        thinking_budget: int | None = None,
        prompt_cache: bool = True,
        max_result_chars: int = 50_000,
        price: Price | Mapping[str, float] | None = None,
        network: Network | Mapping[str, float] | None = None,
    ) -> None:
        given = locals()
        settings = Settings(**{name: given[name] for name in Settings.model_fields})
        sources = _tool_sources(tools)
        if settings.tool_choice == "required" and not sources:
            raise SetupError("tool_choice is 'required', but the agent has no tools.", setting=("tool_choice",))
        # Every provider's key, not just this one's: a tool that prints the environment must not pass them on.
        secrets = Secrets([api_key, *map(key_from_environment, PROVIDERS)])
        secrets.add(*(secret for source in sources if isinstance(source, MCPSettings) for secret in source.secrets()))
        chosen = choose_model(model, settings, client)
        self._plan = Plan(settings, chosen, Pool(chosen, sources, secrets), secrets)
        self._prompt: str | None = None
        self._holds: dict[asyncio.AbstractEventLoop, list[AbstractAsyncContextManager[Any]]] = {}

    @staticmethod
    def from_file(path: str | os.PathLike[str], **overrides: Any) -> "Agent[Any]":
        """Read an agent file. Keywords replace its settings, except that `tools` adds to them."""
        from .files.agent_file import AgentFile  # Few programs need the YAML parser.

        file = AgentFile.read(path)
        try:
            agent = Agent(**file.keywords(overrides))
        except SetupError as error:
            if overrides.keys().isdisjoint(error.setting[:1]):
                error.locate(file.place)
            raise
        agent._plan.place = file.place
        agent._plan.secrets.add(*file.secrets)
        agent._prompt = file.settings.prompt
        return agent

    @property
    def model(self) -> str:
        """`provider/model`, as chosen."""
        return self._plan.model.name

    @property
    def settings(self) -> Settings:
        return self._plan.settings

    @property
    def prompt(self) -> str | None:
        """The agent file's prompt, which a run uses when it is given none."""
        return self._prompt

    async def run(self, prompt: Prompt | None = None, *, run_id: str | None = None) -> Result[OutputT]:
        return await execute(self._new_run(prompt, run_id))

    def run_sync(self, prompt: Prompt | None = None, *, run_id: str | None = None) -> Result[OutputT]:
        """`run` for blocking code. It also works where an event loop is running, as in a notebook."""
        return run_blocking(self.run(prompt, run_id=run_id))

    def stream(self, prompt: Prompt | None = None, *, run_id: str | None = None) -> Stream[OutputT]:
        return Stream(self._new_run(prompt, run_id), execute)

    def chat(self, history: Iterable[Mapping[str, Any]] | None = None) -> Chat[OutputT]:
        return Chat(self._plan, () if history is None else history)

    async def offered_tools(self) -> list[Tool]:
        """The tools as the model is told of them. This starts the servers, but needs no key and calls no model."""
        with self._plan.presenting_errors():
            async with self._plan.pool.open_tools() as tools:
                redact = self._plan.secrets.redact
                return [replace(tool, description=redact(tool.description)) for tool in tools.values()]

    def offered_tools_sync(self) -> list[Tool]:
        return run_blocking(self.offered_tools())

    def _new_run(self, prompt: Prompt | None, run_id: str | None) -> Run:
        return Run(self._plan, (self._prompt or "") if prompt is None else prompt, run_id)

    async def __aenter__(self) -> Self:
        hold = self._plan.pool.hold()
        with self._plan.presenting_errors():
            await hold.__aenter__()
        self._holds.setdefault(asyncio.get_running_loop(), []).append(hold)
        return self

    async def __aexit__(self, *_: object) -> None:
        loop = asyncio.get_running_loop()
        hold = self._holds[loop].pop()
        if not self._holds[loop]:
            del self._holds[loop]
        await hold.__aexit__(None, None, None)

    def __enter__(self) -> Self:
        return run_blocking(self.__aenter__())

    def __exit__(self, *_: object) -> None:
        run_blocking(self.__aexit__())

    def __repr__(self) -> str:
        return f"Agent({self.model!r})"


def _tool_sources(tools: Iterable[Any]) -> list[Tool | MCPSettings]:
    if isinstance(tools, str | MCPSettings) or not isinstance(tools, Iterable):
        raise SetupError("tools must be a list, even of one.")
    sources: list[Tool | MCPSettings] = []
    for given in tools:
        if not (isinstance(given, MCPSettings) or callable(given)):
            raise SetupError(f"A tool is a function or an MCP server; got {type(given).__name__}.")
        sources.append(given if isinstance(given, MCPSettings) else function_tool(given))
    name_tools([source for source in sources if isinstance(source, Tool)])  # Refuses two of one name.
    return sources
