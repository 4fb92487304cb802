"""A worker: it takes runs from a task queue, and goes on with each from the journal."""

import asyncio
import logging
import os
import time
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable, Mapping
from contextlib import AsyncExitStack
from datetime import timedelta
from functools import partial
from itertools import takewhile
from typing import Any, TypeVar

from temporalio import activity
from temporalio.client import Client
from temporalio.service import RPCError
from temporalio.worker import PollerBehaviorSimpleMaximum, UnsandboxedWorkflowRunner, Worker

from ..agent import Agent
from ..errors import CheckreinError, RunBusy, SetupError, did_you_mean
from ..events import ModelResponded, RunEnded, ToolFinished, ToolStarted
from ..journal import store, submissions, writes
from ..journal.database import Database, open_database
from ..journal.saved import load
from ..messages import NO_PROMPT
from ..run.context import Run
from ..run.loop import execute
from ..run.plan import Plan
from ..run.saving import on_worker
from ..run.state import State
from ..run.waits import HandedOver
from .connection import connect, is_being_cancelled
from .failures import as_failure
from .names import name_of
from .workflow import ADVANCE, CANCEL, DEFAULT_QUEUE, REPORT, SUBMIT, AgentRun, Job, Outcome

T = TypeVar("T")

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


async def _opened(agents: Iterable[Agent[Any]], stack: AsyncExitStack) -> Mapping[str, tuple[Plan, Database]]:
    """What would fail every run is refused here, before any is taken."""
    served = {}
    for agent in agents:
        if (name := name_of(agent)) in served:
            raise SetupError(f"Two agents are named {name!r}. Give each a `name` of its own.")
        plan = agent._plan
        plan.asks_at_terminal = False
        plan.secrets.add(os.environ.get("TEMPORAL_API_KEY"))
        for helper in plan.with_helpers():
            helper.model.check_key()
        database = await stack.enter_async_context(open_database(agent._journal))
        await database.read(partial(store.recent, most=1, status=None))
        served[name] = plan, database
    if not served:
        raise SetupError("A worker needs at least one agent.")
    return served


async def _keep_redacting(served: Mapping[str, tuple[Plan, Database]]) -> None:
    """A submitter lacks the secrets that only workers have, and its prompt may wait long for a free one."""
    statuses = ["queued", "cancelled", "failed"]  # The last two may have stopped while no worker was up.
    while True:
        try:
            for name, (plan, database) in served.items():
                while ids := await database.read(partial(submissions.unredacted, agent=name, statuses=statuses)):
                    await asyncio.gather(*(_redact(plan, database, run_id) for run_id in ids))
            statuses = ["queued"]
        except CheckreinError as error:
            log.warning("Queued prompts cannot be redacted. %s", error)
        await asyncio.sleep(_BEAT.seconds)


async def _redact(plan: Plan, database: Database, run_id: str) -> None:
    await database.write(partial(submissions.redact, run_id=run_id, secrets=plan.secrets, model=plan.model.name))


class _Activities:
    def __init__(self, served: Mapping[str, tuple[Plan, Database]]) -> None:
        self.served = served
        self.running: dict[Run, asyncio.Task[Any]] = {}
        self._draining = False
        self._suspect: Run | None = None

    def drain(self, seconds: float) -> None:
        self._draining = True
        for run, task in self.running.items():
            run.family.handing_over = True
            # A cancelled call gets some seconds to finish, but it has had its time, and a second cancel interrupts it.
            for delay in (seconds, seconds + _LAST_WAIT):
                asyncio.get_running_loop().call_later(delay, task.cancel)

    @activity.defn(name=SUBMIT)
    async def submit(self, job: Job, prompt: str, context: dict[str, Any]) -> None:
        async def work(run: Run, database: Database) -> None:
            start = run.plan.secrets.scrub(Run(run.plan, prompt, run.id, context=context).start)
            to = submissions.Assignment(job.agent, activity.info().task_queue)
            await database.write(partial(submissions.submit, run_id=run.id, start=start, to=to))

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

    async def _attempt(self, job: Job, work: Callable[[Run, Database], Coroutine[Any, Any, T]]) -> T:
        failure: CheckreinError
        try:
            if job.agent not in self.served:
                hint = did_you_mean(job.agent, self.served) or f" It serves: {', '.join(self.served)}."
                raise SetupError(f"The worker has no agent named {job.agent!r}.{hint}")
            plan, database = self.served[job.agent]
            run = Run(plan, NO_PROMPT, job.run_id)
            run.family.handing_over, run.family.private_sessions = self._draining, True
            on_worker.set(True)
            return await self._with_heartbeats(run, work(run, database))
        except (HandedOver, asyncio.CancelledError):
            if _cancel_requested():
                raise asyncio.CancelledError from None
            failure = RunBusy("The run was handed back.")
        except CheckreinError as error:
            failure = error
        except RPCError as error:
            failure = RunBusy(f"Temporal did not answer: {error.message}")
        except Exception as error:
            failure = CheckreinError(plan.secrets.redact(f"{type(error).__name__}: {error}"))
            failure.result = run.result() if run.state.ended else None
        log.log(logging.INFO if isinstance(failure, RunBusy) else logging.ERROR, "%s: %s", job.run_id, failure)
        if isinstance(failure, SetupError):
            for plan, database in [self.served[job.agent]] if job.agent in self.served else self.served.values():
                await _redact(plan, database, job.run_id)
                await database.write(partial(submissions.refuse, run_id=job.run_id))
        raise as_failure(failure)

    async def _with_heartbeats(self, run: Run, work: Coroutine[Any, Any, T]) -> T:
        self.running[run] = task = asyncio.create_task(work)
        while not task.done():
            try:
                await asyncio.wait([task], timeout=_BEAT.seconds / 2)
                if not task.done():
                    activity.heartbeat()
            except asyncio.CancelledError:
                # Temporal may only have lost sight of this worker. To cut a call short would leave it in doubt.
                run.family.handing_over = True
                if _cancel_requested():
                    task.cancel()
        del self.running[run]
        return task.result()

    async def _advance(self, run: Run, database: Database) -> str:
        if await is_being_cancelled(activity.client().get_workflow_handle(activity.info().workflow_id or "")):
            raise HandedOver  # This was scheduled first, and a heartbeat would bring the news after the first effects.
        if not await database.read(partial(store.find, run_id=run.id)):
            raise SetupError(
                f"The worker's journal, {database.address}, has no run {run.id!r}. Give both the same journal."
            )
        if activity.info().attempt > 1:
            await _outwait_holder(run, database)
        state = await load(database, run.id)
        if state.awaits_person:  # Looking adds nothing to the record, and does not keep anyone from deciding.
            return "paused"
        name, crashes = _deadliest_call(state)
        if crashes >= _MOST_CRASHES and activity.info().attempt > _MOST_CRASHES:
            raise CheckreinError(f"{_MOST_CRASHES} workers in a row have died during one call of {name}.")
        if crashes >= _MOST_CRASHES - 1:
            self._isolate(run)
        result = await execute(run)
        log.info("%s: %s", run.id, result.status)
        return result.status

    def _isolate(self, run: Run) -> None:
        """Runs that have seen workers die make their last try one at a time, so that only the one at fault fails."""
        other = self._suspect
        if other and other in self.running and (not other.state.events or _deadliest_call(other.state)[1] > 1):
            raise RunBusy(f"It waits for {other.id}, since either may be what has killed workers.")
        self._suspect = run


def _cancel_requested() -> bool:
    return bool((details := activity.cancellation_details()) and details.cancel_requested)


async def _outwait_holder(run: Run, database: Database) -> None:
    """Wait here for a lost worker's lease to end. Given back to Temporal, the run could go to that worker again."""
    give_up = time.monotonic() + run.plan.settings.lease_seconds
    while time.monotonic() < give_up and not run.family.handing_over:
        if not await database.read(lambda db: store.is_held(db, store.row_of(db, run.id))):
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


async def _record_cancellation(run: Run, database: Database) -> None:
    await _redact(run.plan, database, run.id)
    await database.write(partial(writes.cancel_workflows_run, run_id=run.id, only_once=True))


async def _report(run: Run, database: Database) -> Outcome | None:
    state = await database.read(partial(submissions.state_of, run_id=run.id))
    if not state.ended or state.ended.status == "paused":
        return None
    result = state.result()
    return Outcome(run.id, result.status, result.ok, result.reason, result.text if result.ok else "")
