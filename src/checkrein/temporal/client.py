"""An agent whose runs take place on workers."""

import asyncio
import os
import weakref
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Generic, overload

from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client

from ..agent import Agent
from ..errors import RunBusy, ServerError, SetupError
from ..events import Resolution, RunStarted
from ..identity import safeguards
from ..journal import saved, submissions, writes
from ..journal.address import journal_address
from ..journal.database import open_database
from ..journal.submissions import Assignment
from ..messages import Prompt, user_message
from ..providers.table import PROVIDERS, key_from_environment
from ..redaction import Secrets
from ..result import OutputT, Result
from ..run.context import id_for
from ..run.for_whom import Context, acting_for, checked_context
from ..run.state import State
from ..run.verdict import saved_output
from ..threads import blocking
from .connection import TIMEOUT, Handle, connect, explained, is_being_cancelled, unless_gone
from .following import Begun, RemoteStream
from .names import name_of
from .workflow import DEFAULT_QUEUE, LONGEST_SLEEP, AgentRun, Job, workflow_id

_CANCEL_WAIT = 15
"""Seconds for a holder to hear, for a call in flight to finish, and for servers to close."""


class TemporalAgent(Generic[OutputT]):
    """`agent` is the one that the workers serve, or just its name. `server` is an address or a ready client."""

    @overload
    def __init__(
        self: "TemporalAgent[str]",
        agent: str,
        server: str | Client,
        *,
        journal: str | os.PathLike[str],
        task_queue: str = ...,
        namespace: str | None = ...,
    ) -> None: ...
    @overload
    def __init__(
        self, agent: Agent[OutputT], server: str | Client, *, task_queue: str = ..., namespace: str | None = ...
    ) -> None: ...
    def __init__(
        self,
        agent: Agent[Any] | str,
        server: str | Client,
        *,
        journal: str | os.PathLike[str] | None = None,
        task_queue: str = DEFAULT_QUEUE,
        namespace: str | None = None,
    ) -> None:
        if isinstance(agent, str) != (journal is not None):
            raise SetupError("Give an agent that has a journal, or else an agent's name and journal=.")
        self._server, self._namespace = server, namespace
        self._client: Client | None = None
        self._connecting = weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Lock]()
        self._agent = None if isinstance(agent, str) else agent
        self.prompt = self._agent.prompt if self._agent else None
        self._to = Assignment(agent if isinstance(agent, str) else name_of(agent), task_queue)
        self._journal = self._agent._journal if self._agent else journal_address(journal or "")
        self._secrets = self._agent._plan.secrets if self._agent else Secrets(map(key_from_environment, PROVIDERS))
        self._secrets.add(os.environ.get("TEMPORAL_API_KEY"), *getattr(self._journal, "secrets", ()))
        identity = self._agent._plan.identity | safeguards(self._agent._plan) if self._agent else {}
        self._expected = {part: digest for part, digest in identity.items() if not part.startswith("root folder")}
        """What the worker's agent must have in common with this one."""

    async def run(
        self, prompt: Prompt | None = None, *, run_id: str | None = None, context: Context = None
    ) -> Result[OutputT]:
        """Run to the end, or to a pause. Cancelling this cancels the run."""
        return await self.stream(prompt, run_id=run_id, context=context).wait()

    run_sync = blocking(run)

    def stream(
        self, prompt: Prompt | None = None, *, run_id: str | None = None, context: Context = None
    ) -> RemoteStream[OutputT]:
        message = user_message((self.prompt or "") if prompt is None else prompt)
        context = checked_context(context, self._secrets)
        start = RunStarted(id_for(run_id), "", message, context=context, agent=self._expected)
        return self._stream(start.run_id, partial(self._begin, start.run_id, self._secrets.scrub(start)))

    async def start(self, prompt: Prompt | None = None, *, run_id: str | None = None, context: Context = None) -> str:
        """Submit a run and leave it to the workers. Gives its id."""
        return await self.stream(prompt, run_id=run_id, context=context).detach()

    start_sync = blocking(start)

    def follow(self, run_id: str) -> RemoteStream[OutputT]:
        """Every event of a run, from its first. This only watches."""

        async def find() -> Begun:
            return Begun(await self._workflow(run_id), 0)

        return RemoteStream(self._journal, run_id, find, self._conclude)

    async def result(self, run_id: str) -> Result[OutputT]:
        """Wait for a run to end or pause. This only watches."""
        return await self.follow(run_id).wait()

    result_sync = blocking(result)

    async def resume(self, run_id: str) -> Result[OutputT]:
        return await self.resume_stream(run_id).wait()

    resume_sync = blocking(resume)

    def resume_stream(self, run_id: str) -> RemoteStream[OutputT]:
        return self._stream(run_id, partial(self._begin, run_id, None))

    async def cancel(self, run_id: str) -> None:
        """Stop a run. If some process holds it, this waits for it to hear and stop, and then raises `RunBusy`."""
        workflow = await self._workflow(run_id)
        with explained(self._server), unless_gone():
            await workflow.cancel(rpc_timeout=TIMEOUT)
        async with open_database(self._journal, create=False) as database:
            for tries_left in reversed(range(10 * _CANCEL_WAIT)):
                try:
                    await database.write(partial(writes.cancel_workflows_run, run_id=run_id))
                    break
                except RunBusy as busy:
                    if not tries_left:
                        raise RunBusy(f"It is not cancelled yet, but stops once its holder hears. {busy}") from None
                await asyncio.sleep(0.1)

    cancel_sync = blocking(cancel)

    async def approve(self, run_id: str, call: str | None = None, *, answer: str | None = None) -> None:
        """As `Agent.approve`, and the run goes on once nothing else waits."""
        await saved.approve(self._journal, run_id, call, answer, self._secrets)
        await self._wake(run_id)

    approve_sync = blocking(approve)

    async def deny(self, run_id: str, call: str | None = None, *, reason: str = "") -> None:
        await saved.deny(self._journal, run_id, call, reason, self._secrets)
        await self._wake(run_id)

    deny_sync = blocking(deny)

    async def resolve(
        self, run_id: str, call: str | None = None, *, outcome: Resolution, result: str | None = None
    ) -> None:
        await saved.resolve(self._journal, run_id, call, outcome, result, self._secrets)
        await self._wake(run_id)

    resolve_sync = blocking(resolve)

    async def has_workers(self) -> bool:
        """Whether a worker has polled the task queue in the last few minutes."""
        client = await self._connected()
        request = DescribeTaskQueueRequest(namespace=client.namespace, task_queue=TaskQueue(name=self._to.task_queue))
        with explained(client):
            return bool((await client.workflow_service.describe_task_queue(request, timeout=TIMEOUT)).pollers)

    has_workers_sync = blocking(has_workers)

    def _stream(self, run_id: str, begin: Callable[[], Awaitable[Begun]]) -> RemoteStream[OutputT]:
        return RemoteStream(self._journal, run_id, begin, self._conclude, self.cancel)

    def _conclude(self, state: State) -> Result[OutputT]:
        if self._agent:
            with acting_for(state.started.context):
                return state.result(saved_output(state, self._agent._plan.finishing))
        return state.result(state.ended and state.ended.answer)

    async def _connected(self) -> Client:
        async with self._connecting.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
            self._client = self._client or await connect(self._server, {"TEMPORAL_NAMESPACE": self._namespace})
        return self._client

    async def _begin(self, run_id: str, start: RunStarted | None) -> Begun:
        """Put the run in the journal, then start its workflow, or wake the one that it has."""
        client = await self._connected()
        async with open_database(self._journal, create=start is not None) as database:
            to, seen, was_cancelled = await database.write(
                partial(submissions.submit, run_id=run_id, start=start, to=self._to)
            )
        with explained(client):
            with unless_gone():  # Its last workflow may still be waiting for a worker to cancel it.
                if was_cancelled and await is_being_cancelled(last := await self._workflow(run_id)):
                    await last.terminate(reason="The run was resumed.", rpc_timeout=TIMEOUT)
            workflow = await client.start_workflow(
                AgentRun.run,
                Job(to.agent, run_id),
                id=workflow_id(to.task_queue, run_id),
                task_queue=to.task_queue,
                start_signal="wake",
                rpc_timeout=TIMEOUT,
            )
        return Begun(workflow, seen)

    async def _workflow(self, run_id: str) -> Handle:
        async with open_database(self._journal, create=False) as database:
            if not (to := await database.read(partial(submissions.assignment, run_id=run_id))):
                raise SetupError(f"The run {run_id!r} was never given to a worker.")
        return (await self._connected()).get_workflow_handle(workflow_id(to.task_queue, run_id))

    async def _wake(self, run_id: str) -> bool:
        """Whether the run has a workflow."""
        try:
            workflow = await self._workflow(run_id)
            with explained(self._server), unless_gone():
                await workflow.signal("wake", rpc_timeout=TIMEOUT)
                return True
        except ServerError as error:
            saved_anyway = f"The decision is saved, and the run finds it within {LONGEST_SLEEP} s."
            raise ServerError(f"{error} {saved_anyway}") from None
        return False
