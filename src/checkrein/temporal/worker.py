"""A worker: it takes runs from a task queue, and goes on with each from the journal."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable, Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from temporalio import activity
from temporalio.client import Client
from temporalio.service import RPCError
from temporalio.worker import PollerBehaviorSimpleMaximum, UnsandboxedWorkflowRunner, Worker

from .._base.errors import CheckreinError, RunBusy, RunSuspended, SetupError, did_you_mean
from ..agent import Agent
from ..journal.queue import Assignment
from ..types.events import ModelResponded, RunEnded, ToolFinished, ToolStarted
from .connection import as_failure, connect, is_being_cancelled, redact_temporals_key, served_as
from .workflow import ADVANCE, CANCEL, DEFAULT_QUEUE, REPORT, SUBMIT, AgentRun, Job, Outcome

if TYPE_CHECKING:
    from ..state.state import State


log = logging.getLogger("checkrein")
_BEAT = timedelta(seconds=2)  # A cancellation arrives in the reply to a heartbeat.
_MOST_CRASHES = 3
_POLLS = 2  # Each poll that a frozen worker left open is given a run, which is then lost for a heartbeat's timeout.
_LAST_WAIT = 1.0


async def serve(
    agents: Iterable[Agent[Any]],
    server: str | Client,
    *,
    task_queue: str = DEFAULT_QUEUE,
    namespace: str | None = None,
    concurrency: int = 100,
    drain_seconds: float = 25,
) -> None:
    """Serve these agents until cancelled. Calls in flight then have `drain_seconds` to end, and the runs move on."""
    if concurrency < 1 or not 0 <= drain_seconds <= 86_400:
        raise SetupError("concurrency is at least 1, and drain_seconds from 0 to 86,400.")
    async with AsyncExitStack() as stack:
        activities = _Activities(await _opened(agents, stack))
        worker = Worker(
            await connect(server, {"TEMPORAL_NAMESPACE": namespace}),
            task_queue=task_queue,
            workflows=[AgentRun],
            activities=[activities.submit, activities.advance, activities.cancel, activities.report],
            workflow_runner=UnsandboxedWorkflowRunner(),
            max_concurrent_activities=concurrency,
            activity_task_poller_behavior=PollerBehaviorSimpleMaximum(_POLLS),
            max_heartbeat_throttle_interval=_BEAT,
            graceful_shutdown_timeout=timedelta(seconds=drain_seconds),
        )
        working = asyncio.create_task(worker.run())
        stack.callback(asyncio.create_task(_keep_redacting(activities.served)).cancel)
        log.info("Serving %s on the task queue %s.", ", ".join(activities.served), task_queue)
        try:
            await asyncio.shield(working)
        finally:
            log.info("Stopping. Runs to hand over: %d.", len(activities.running))
            activities.drain(drain_seconds)
            await asyncio.gather(worker.shutdown(), working, return_exceptions=True)


async def _opened(agents: Iterable[Agent[Any]], stack: AsyncExitStack) -> Mapping[str, Agent[Any]]:
    """What would fail every run is refused here, before any is taken."""
    served = {}
    for given in agents:
        if (name := served_as(given)) in served:
            raise SetupError(f"Two agents are named {name!r}. Give each a `name` of its own.")
        served[name] = agent = given.replace(tools=given.settings.tools)  # Its servers are then in no `with` block.
        agent.check_keys()
        redact_temporals_key(agent.journal)
        await stack.enter_async_context(agent.journal.connected())
        await agent.journal.runs(limit=1)
    if not served:
        raise SetupError("A worker needs at least one agent.")
    return served


async def _keep_redacting(served: Mapping[str, Agent[Any]]) -> None:
    """A submitter lacks the secrets that only workers have, and its prompt may wait long for a free one."""
    statuses = ["queued", "cancelled", "failed"]  # The last two may have stopped while no worker was up.
    while True:
        try:
            for name, agent in served.items():
                while ids := await agent.journal.queue.unredacted(name, statuses):
                    await asyncio.gather(*(agent.journal.queue.redact(run_id, agent.model) for run_id in ids))
            statuses = ["queued"]
        except CheckreinError as error:
            log.warning("Queued prompts cannot be redacted. %s", error)
        await asyncio.sleep(_BEAT.seconds)


@dataclass(eq=False)
class _Attempt:
    """One activity's work on a run."""

    agent: Agent[Any]
    run_id: str
    suspend: asyncio.Event = field(default_factory=asyncio.Event)


class _Activities:
    def __init__(self, served: Mapping[str, Agent[Any]]) -> None:
        self.served = served
        self.running: dict[_Attempt, asyncio.Task[Any]] = {}
        self._draining = False
        self._suspect: _Attempt | None = None
        self._isolating = asyncio.Lock()

    def drain(self, seconds: float) -> None:
        self._draining = True
        for attempt, task in self.running.items():
            attempt.suspend.set()
            # A cancelled call gets some seconds to finish, but it has had its time, and a second cancel interrupts it.
            for delay in (seconds, seconds + _LAST_WAIT):
                asyncio.get_running_loop().call_later(delay, task.cancel)

    @activity.defn(name=SUBMIT)
    async def submit(self, job: Job, prompt: str, context: dict[str, Any]) -> None:
        async def work(attempt: _Attempt) -> None:
            queue = attempt.agent.journal.queue
            start = queue.new_run(prompt, job.run_id, context, {})
            await queue.submit(job.run_id, start, Assignment(job.agent, activity.info().task_queue))

        await self._attempt(job, work)

    @activity.defn(name=ADVANCE)
    async def advance(self, job: Job) -> str:
        return await self._attempt(job, self._advance)

    @activity.defn(name=CANCEL)
    async def cancel(self, job: Job) -> None:
        await self._attempt(job, _record_cancellation)

    @activity.defn(name=REPORT)
    async def report(self, job: Job) -> Outcome | None:
        return await self._attempt(job, _report)

    async def _attempt[T](self, job: Job, work: Callable[[_Attempt], Coroutine[Any, Any, T]]) -> T:
        failure: CheckreinError
        try:
            if job.agent not in self.served:
                hint = did_you_mean(job.agent, self.served) or f" It serves: {', '.join(self.served)}."
                raise SetupError(f"The worker has no agent named {job.agent!r}.{hint}")
            attempt = _Attempt(self.served[job.agent], job.run_id)
            if self._draining:
                attempt.suspend.set()
            return await self._with_heartbeats(attempt, work(attempt))
        except RunSuspended, asyncio.CancelledError:
            if _cancel_requested():
                raise asyncio.CancelledError from None
            failure = RunBusy("The run was handed back.")
        except CheckreinError as error:
            failure = error
        except RPCError as error:
            failure = RunBusy(f"Temporal did not answer: {error.message}")
        except Exception as error:
            failure = CheckreinError(attempt.agent.redact(f"{type(error).__name__}: {error}"))
            with suppress(CheckreinError):
                state = await attempt.agent.journal.queue.saved(job.run_id)
                failure.result = state.result() if state.ended else None
        log.log(logging.INFO if isinstance(failure, RunBusy) else logging.ERROR, "%s: %s", job.run_id, failure)
        if isinstance(failure, SetupError):
            for agent in [self.served[job.agent]] if job.agent in self.served else self.served.values():
                await agent.journal.queue.redact(job.run_id, agent.model)
                await agent.journal.queue.refuse(job.run_id)
        raise as_failure(failure)

    async def _with_heartbeats[T](self, attempt: _Attempt, work: Coroutine[Any, Any, T]) -> T:
        self.running[attempt] = task = asyncio.create_task(work)
        while not task.done():
            try:
                await asyncio.wait([task], timeout=_BEAT.seconds / 2)
                if not task.done():
                    activity.heartbeat()
            except asyncio.CancelledError:
                # Temporal may only have lost sight of this worker. To cut a call short would leave it in doubt.
                attempt.suspend.set()
                if _cancel_requested():
                    task.cancel()
        del self.running[attempt]
        return task.result()

    async def _advance(self, attempt: _Attempt) -> str:
        journal, run_id = attempt.agent.journal, attempt.run_id
        if await is_being_cancelled(activity.client().get_workflow_handle(activity.info().workflow_id or "")):
            # This was scheduled first, and a heartbeat would bring the news only after the first side effects.
            raise RunSuspended("The run is being cancelled.")
        if not await journal.queue.has(run_id):
            raise SetupError(
                f"The worker's journal, {journal.address}, has no run {run_id!r}. Give both the same journal."
            )
        if activity.info().attempt > 1:
            await _outwait_holder(attempt)
        state = await journal.queue.saved(run_id)
        if state.awaits_person:  # Looking adds nothing to the record, and does not keep anyone from deciding.
            return "paused"
        name, crashes = _deadliest_call(state)
        if crashes >= _MOST_CRASHES and activity.info().attempt > _MOST_CRASHES:
            raise CheckreinError(f"{_MOST_CRASHES} workers in a row have died during one call of {name}.")
        if crashes >= _MOST_CRASHES - 1:
            await self._isolate(attempt)
        result = await attempt.agent.resume(run_id, suspend=attempt.suspend)
        log.info("%s: %s", run_id, result.status)
        return result.status

    async def _isolate(self, attempt: _Attempt) -> None:
        """Runs that have seen workers die make their last try one at a time, so that only the one at fault fails."""
        async with self._isolating:
            other = self._suspect
            if (
                other in self.running
                and other
                and _deadliest_call(await other.agent.journal.queue.saved(other.run_id))[1] > 1
            ):
                raise RunBusy(f"It waits for {other.run_id}, since either may be what has killed workers.")
            self._suspect = attempt


def _cancel_requested() -> bool:
    return bool((details := activity.cancellation_details()) and details.cancel_requested)


async def _outwait_holder(attempt: _Attempt) -> None:
    """Wait here for a lost worker's lease to end. Given back to Temporal, the run could go to that worker again."""
    give_up = time.monotonic() + attempt.agent.settings.lease_seconds
    while time.monotonic() < give_up and not attempt.suspend.is_set():
        if not (await attempt.agent.journal.queue.news(attempt.run_id, None)).is_held:
            return
        await asyncio.sleep(0.5)


def _deadliest_call(state: State) -> tuple[str, int]:
    """The tool of the call that was begun most often with no result, and how often.

    Only an idempotent call is made again unasked, so only such a call can kill one worker after another.
    """
    happened = (event.innermost for event in reversed(state.events))
    latest = takewhile(lambda event: not isinstance(event, ModelResponded | ToolFinished | RunEnded), happened)
    tries = Counter((it.call_id, it.name) for it in latest if isinstance(it, ToolStarted) and it.idempotent)
    return next(((name, count) for (_, name), count in tries.most_common(1)), ("", 0))


async def _record_cancellation(attempt: _Attempt) -> None:
    await attempt.agent.journal.queue.redact(attempt.run_id, attempt.agent.model)
    await attempt.agent.journal.queue.cancel(attempt.run_id, only_once=True)


async def _report(attempt: _Attempt) -> Outcome | None:
    state = await attempt.agent.journal.queue.state(attempt.run_id)
    if not state.ended or state.ended.status == "paused":
        return None
    result = state.result()
    return Outcome(attempt.run_id, result.status, result.ok, result.reason, result.text if result.ok else "")
