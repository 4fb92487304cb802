"""The agent: what users hold."""

import asyncio
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Generic, Literal, Self, TypedDict, TypeVar, Unpack, overload

from .answer.completion import Completion
from .answer.finishing import Proposal
from .answer.guardrails import Guardrail, Verdict
from .assembly import assemble
from .chat import Chat
from .errors import SetupError, did_you_mean
from .events import ApprovalRequested, QuestionAsked, Resolution, Status
from .journal import saved
from .journal.address import Address
from .journal.database import open_database
from .messages import NO_PROMPT, Prompt
from .preflight import PreflightPolicy
from .providers.mock import Mock
from .providers.model import ToolSpec
from .providers.prices import Price
from .redaction import well_formed
from .remote.gate import Preflight
from .remote.lock import Offer
from .remote.settings import ServerSettings
from .result import OutputT, Result
from .run.budget import LimitHit
from .run.context import Run, visible
from .run.for_whom import Context, acting_for
from .run.gatekeeping import examine, refuse_denied
from .run.loop import execute
from .run.nesting import inherited_context, nested
from .run.verdict import check_guardrails
from .settings import Limits, Network, Settings
from .skills import SkillPaths
from .stream import Stream
from .threads import run_blocking

T = TypeVar("T")


class AgentOptions(TypedDict, total=False):
    """The keywords of `Agent`. docs/settings.md describes each."""

    system: str | None
    tools: "Iterable[Callable[..., Any] | str | ServerSettings | Agent[Any]]"
    skills: SkillPaths
    name: str
    description: str
    base_url: str | None
    api_key: str | None
    secrets: Sequence[str]
    client: Any
    max_turns: int | None
    max_tokens: int | None
    temperature: float | None
    tool_choice: Literal["auto", "required", "none"]
    stop_sequences: Sequence[str]
    extended_thinking: bool
    thinking_budget: int | None
    prompt_cache: bool
    max_result_chars: int | None
    price: Price | Mapping[str, float] | None
    network: Network | Mapping[str, float | None]
    limits: Limits | Mapping[str, Any]
    completion: Completion | Mapping[str, Any] | Literal["explicit", "natural"] | None
    guardrails: Sequence[Guardrail | Mapping[str, Any] | Callable[[str], Any]]
    guardrail_retries: int
    output_retries: int
    ask: Sequence[str]
    on_approval: Callable[[ApprovalRequested], Any] | None
    on_prompt: Callable[[QuestionAsked], Any] | None
    root: str | os.PathLike[str]
    protect: Sequence[str | os.PathLike[str]]
    depth_limit: int
    journal: str | os.PathLike[str] | None
    lease_seconds: float
    trace_content: bool
    preflight: Preflight | PreflightPolicy | Mapping[str, Any] | Literal["local", "guild", "off"] | None
    lock: str | os.PathLike[str] | None


class Agent(Generic[OutputT]):
    """A model, its tools and its settings. Immutable, and able to serve any number of runs at once.

    `model` is `provider/model`; without it, the first provider with a key in the environment is used.
    `async with agent:` or `with agent:` keeps its connections, MCP sessions included, open across runs.
    """

    __slots__ = ("__weakref__", "_holds", "_plan", "_prompt")

    @overload
    def __init__(
        self: "Agent[str]", model: str | Mock | None = None, *, output: None = None, **options: Unpack[AgentOptions]
    ) -> None: ...
    @overload
    def __init__(
        self: "Agent[T]", model: str | Mock | None = None, *, output: type[T], **options: Unpack[AgentOptions]
    ) -> None: ...
    @overload
    def __init__(
        self: "Agent[Any]", model: str | Mock | None = None, *, output: object, **options: Unpack[AgentOptions]
    ) -> None: ...
    def __init__(self, model: str | Mock | None = None, *, output: Any = None, **options: Unpack[AgentOptions]) -> None:
        for name in options.keys() - AgentOptions.__optional_keys__ - Settings.elsewhere.keys():
            raise SetupError(
                f"Agent has no setting {name!r}.{did_you_mean(name, ['output', *AgentOptions.__optional_keys__])}"
            )
        self._plan = assemble(model, output=output, **options)
        self._prompt: str | None = None
        self._holds: dict[asyncio.AbstractEventLoop, list[AsyncExitStack]] = {}

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], **overrides: Any) -> "Agent[Any]":
        """Read an agent file. Keywords replace its settings, except that `tools` adds to them."""
        from .files.agent_file import AgentFile  # Few programs need the YAML parser.

        file = AgentFile.read(path)
        try:
            agent = cls(**file.keywords(overrides))
        except SetupError as error:
            if overrides.keys().isdisjoint(error.setting[:1]):
                error.locate(file.place)
            raise
        agent._plan.place, agent._plan.source = file.place, str(file.document.path.absolute())
        agent._plan.model_given = given if isinstance(given := overrides.get("model"), str) else None
        if lock := agent._plan.pool.lock:
            # The lock beside the file is enforced if it is there, but only the command line starts one unasked.
            asked = "lock" in overrides or file.settings.lock is not None
            agent._plan.pool.lock = replace(lock, agent=file.document.path.name, writes=asked or lock.path.exists())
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

    async def run(
        self, prompt: Prompt | None = None, *, run_id: str | None = None, context: Context = None
    ) -> Result[OutputT]:
        """Run to the end. The same `run_id` again resumes a saved run, and `context` says whom the run is for."""
        return await execute(self._new_run(prompt, run_id, context))

    def run_sync(
        self, prompt: Prompt | None = None, *, run_id: str | None = None, context: Context = None
    ) -> Result[OutputT]:
        """`run`, for blocking code."""
        return run_blocking(self.run(prompt, run_id=run_id, context=context))

    def stream(
        self, prompt: Prompt | None = None, *, run_id: str | None = None, context: Context = None
    ) -> Stream[OutputT]:
        return Stream(self._new_run(prompt, run_id, context), execute)

    def chat(
        self, history: Iterable[Mapping[str, Any]] | None = None, *, id: str | None = None, context: Context = None
    ) -> Chat[OutputT]:
        """A conversation. With a journal, `id` continues the saved one of that name, or starts it.

        With an `id` this waits for the journal, so in async code use `open_chat`.
        """
        chat = Chat[OutputT](self._plan, () if history is None else history, id, context)
        if id:
            run_blocking(chat._open_briefly())
        return chat

    async def open_chat(self, id: str, *, context: Context = None) -> Chat[OutputT]:
        """Continue the saved conversation of that name, or start it, without blocking the event loop."""
        chat = Chat[OutputT](self._plan, (), id, context)
        await chat._catch_up()
        return chat

    async def resume(self, run_id: str) -> Result[OutputT]:
        """Go on with a saved run; if it is finished, give its result."""
        return await execute(self._saved_run(run_id))

    def resume_sync(self, run_id: str) -> Result[OutputT]:
        """`resume`, for blocking code."""
        return run_blocking(self.resume(run_id))

    def resume_stream(self, run_id: str) -> Stream[OutputT]:
        return Stream(self._saved_run(run_id), execute)

    async def approve(self, run_id: str, call: str | None = None, *, answer: str | None = None) -> None:
        """Approve a call or an escalated answer, or `answer` a question. The next resume acts on it."""
        await saved.approve(self._journal, run_id, call, answer, self._plan.secrets)

    def approve_sync(self, run_id: str, call: str | None = None, *, answer: str | None = None) -> None:
        """`approve`, for blocking code."""
        return run_blocking(self.approve(run_id, call, answer=answer))

    async def deny(self, run_id: str, call: str | None = None, *, reason: str = "") -> None:
        await saved.deny(self._journal, run_id, call, reason, self._plan.secrets)

    def deny_sync(self, run_id: str, call: str | None = None, *, reason: str = "") -> None:
        """`deny`, for blocking code."""
        return run_blocking(self.deny(run_id, call, reason=reason))

    async def resolve(
        self, run_id: str, call: str | None = None, *, outcome: Resolution, result: str | None = None
    ) -> None:
        """Say what became of a call that was in flight at a crash: it `happened`, may be retried, or aborts the run."""
        await saved.resolve(self._journal, run_id, call, outcome, result, self._plan.secrets)

    def resolve_sync(
        self, run_id: str, call: str | None = None, *, outcome: Resolution, result: str | None = None
    ) -> None:
        """`resolve`, for blocking code."""
        return run_blocking(self.resolve(run_id, call, outcome=outcome, result=result))

    def export(self, run_id: str, path: str | os.PathLike[str]) -> None:
        """Write a saved run to one file, for `replay`."""
        from .journal.replay import export_run

        export_run(run_blocking(saved.read_state(self._journal, run_id)), Path(path))

    async def replay(self, path: str | os.PathLike[str]) -> Result[OutputT]:
        """Run against an exported run, with no network and no tool executed. Raises `ReplayMismatch`, with a diff."""
        from .journal.replay import read_recording, replay

        return await replay(self._plan, read_recording(Path(path)))

    def replay_sync(self, path: str | os.PathLike[str]) -> Result[OutputT]:
        """`replay`, for blocking code."""
        return run_blocking(self.replay(path))

    @property
    def _journal(self) -> Address:
        if self._plan.journal is None:
            raise SetupError("This agent saves no runs. Pass journal=.")
        return self._plan.journal

    def _saved_run(self, run_id: str) -> Run:
        _ = self._journal
        return Run(self._plan, NO_PROMPT, run_id)

    async def offered_tools(self) -> list[ToolSpec]:
        """The tools as the model is told of them. This starts the servers, but needs no key and calls no model."""
        with self._plan.presenting_errors():
            await self._pass_gate()
            async with self._plan.pool.open_tools() as (tools, _):
                return [*visible(tools, self.settings.depth_limit).values(), *filter(None, [self._plan.finishing.tool])]

    def offered_tools_sync(self) -> list[ToolSpec]:
        """`offered_tools`, for blocking code."""
        return run_blocking(self.offered_tools())

    async def check_guardrails(self, text: str, *, context: Context = None) -> Verdict:
        """What this agent's guardrails make of a text. Judges are really asked, within the agent's limits."""
        run = self._new_run("Check the guardrails.", None, context)
        try:
            with nested(run), acting_for(run.start.context):
                run.note(run.start)
                return self._plan.secrets.scrub(await check_guardrails(run, Proposal(well_formed(text), text)))
        except LimitHit as hit:
            raise SetupError(hit.reason) from None

    def check_guardrails_sync(self, text: str, *, context: Context = None) -> Verdict:
        """`check_guardrails`, for blocking code."""
        return run_blocking(self.check_guardrails(text, context=context))

    def determine_status(self, text: str = "", *, completed: bool = False, confidence: float | None = None) -> Status:
        """The status of an answer, before guardrails and retries.

        `completed` says that it came through the finishing tool, which giving a `confidence` implies.
        """
        if confidence is not None and not 0 <= confidence <= 1:
            raise SetupError(f"confidence is from 0 to 1, not {confidence}.")
        signalled = completed or confidence is not None
        return self._plan.finishing.completion.grade(text, signalled=signalled, confidence=confidence).status

    async def renew_lock(self, *, write: bool = True) -> str:
        """How the servers differ from the lock file, as a diff. With `write`, the file is brought up to date."""
        pool = self._plan.pool
        if not pool.lock:
            raise SetupError("This agent has no lock file. Pass lock=.")
        offers: dict[str, Offer] = {}
        with self._plan.presenting_errors():
            for path, plan in self._plan.with_sub_agents():
                refuse_denied(await examine([plan, self._plan], plan.pool.servers))
                async with plan.pool.open_servers() as (_, own):
                    offers |= {path + name: offer for name, offer in own.items()}
        return pool.lock.renew(offers, write=write)

    async def _pass_gate(self) -> None:
        refuse_denied(await examine([self._plan], self._plan.pool.servers))

    def _new_run(self, prompt: Prompt | None, run_id: str | None, context: Context) -> Run:
        context = inherited_context() if context is None else context
        return Run(self._plan, (self._prompt or "") if prompt is None else prompt, run_id, context=context)

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as hold:
            with self._plan.presenting_errors():
                await self._pass_gate()
                await hold.enter_async_context(self._plan.pool.hold())
            if self._plan.journal:
                await hold.enter_async_context(open_database(self._plan.journal))
            self._holds.setdefault(asyncio.get_running_loop(), []).append(hold.pop_all())
        return self

    async def __aexit__(self, *_: object) -> None:
        loop = asyncio.get_running_loop()
        if loop not in self._holds:  # A forked child is leaving its parent's block, and must close nothing.
            return
        hold = self._holds[loop].pop()
        if not self._holds[loop]:
            del self._holds[loop]
        await hold.aclose()

    def __enter__(self) -> Self:
        return run_blocking(self.__aenter__())

    def __exit__(self, *_: object) -> None:
        run_blocking(self.__aexit__())

    def __repr__(self) -> str:
        return f"Agent({self.model!r})"
