"""Hands a run's events to `on_event`, in order, from a task of its own."""

import asyncio
import copy
import inspect
import logging
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from typing import Any

from .._base.cancellation import cancelled_once
from .._base.concurrency import in_thread
from .._base.errors import CheckreinError, SetupError
from ..tools.callbacks import Callback
from ..tools.context import RunContext, current_run
from ..types.events import Event, Recorded
from ..types.result import RunFinished
from .run import Run

log = logging.getLogger("checkrein")

type OnEvent = Callable[[Event], Any] | Callable[[Event, RunContext], Any] | None

_UNHEARD = nullcontext()


def heard(run: Run) -> AbstractAsyncContextManager[None]:
    """Around a run. It is left once the agent's `on_event`, and the caller's, have heard all of the run's events."""
    if run.on_event is None and run.config.settings.on_event is None:
        return _UNHEARD
    if not (run.on_event is None or callable(run.on_event)):
        raise SetupError(f"on_event is a function that takes an event, not a {type(run.on_event).__name__}.")
    # A function that a run above has too, as a spawned copy's parent does, hears this run's events there.
    above = [one.audience for one in run.payers if one.shared is run.shared]
    taken = [function for relay in above if isinstance(relay, _Relay) for function in relay.functions]
    functions: list[Callable[..., Any]] = []
    for function in (run.config.settings.on_event, run.on_event):
        if function is not None and function not in (*taken, *functions):
            functions.append(function)
    return _Relay(run, functions).attached() if functions else _UNHEARD


class _Relay:
    """Like a stream's reader, it holds up the run's next step, and never the step that is under way."""

    def __init__(self, run: Run, functions: Sequence[Callable[..., Any]]) -> None:
        self._run, self.functions = run, functions
        self._arrived: list[Event] = []
        self._handlers: list[Callable[[Event], Any]] = []
        self._blocks: list[bool] = []
        self._due: deque[tuple[int, Event]] = deque()
        """Each event that is saved, with the place of a handler that has yet to hear it. A thread takes from it too."""
        self._has_work, self._is_idle = asyncio.Event(), asyncio.Event()
        self._is_idle.set()
        self._is_closing = False
        self._failures = 0

    def put(self, event: Event) -> None:
        # A handler that masks a call's arguments for its log must not change the call.
        self._arrived.append(copy.deepcopy(event) if isinstance(event, Recorded) else event)
        self._is_idle.clear()
        self._has_work.set()

    async def caught_up(self) -> None:
        await self._is_idle.wait()

    @asynccontextmanager
    async def attached(self) -> AsyncIterator[None]:
        self._run.audience = self
        task = asyncio.create_task(self._work())
        try:
            yield
        except GeneratorExit:  # The event loop is gone, so there is nothing to wait with.
            raise
        except BaseException as error:
            await self._finish(task, is_cancelled=isinstance(error, asyncio.CancelledError))
            raise
        else:
            await self._finish(task, is_cancelled=False)
        finally:
            self._run.audience = None

    async def _finish(self, task: asyncio.Task[None], *, is_cancelled: bool) -> None:
        run = self._run
        if run.state.ended:
            self.put(RunFinished(run.result()))
        self._is_closing = True
        self._has_work.set()
        try:
            if not is_cancelled:
                deadline = run.deadline and run.deadline.when()
                await asyncio.wait([task], timeout=deadline and max(0, deadline - task.get_loop().time()))
            if not task.done():  # A handler that hangs must not outlast a cancellation or the limit on duration.
                with cancelled_once():
                    await run.shared.grace.wait_for([task])
        finally:
            if not task.done():
                left = len({id(event) for _, event in self._due.copy()}) + len(self._arrived)
                log.warning("on_event was still busy when the run %s was stopped, and missed %d events.", run.id, left)
                self._due.clear()
                task.cancel()
            if self._failures > 1:
                log.error("on_event raised %d times in the run %s. Only the first is logged.", self._failures, run.id)

    async def _work(self) -> None:
        while self._arrived or not self._is_closing:
            if not self._arrived:
                self._is_idle.set()
                self._has_work.clear()
                await self._has_work.wait()
                continue
            if not self._handlers:
                self._bind_handlers()
            saved = len(self._arrived)
            with suppress(CheckreinError):  # The run raises it.
                await self._run.shared.log.durable()
            self._due.extend((place, event) for event in self._arrived[:saved] for place in range(len(self._handlers)))
            del self._arrived[:saved]
            await self._make_calls()

    def _bind_handlers(self) -> None:
        """A resumed run has its context only now. A run that a handler starts is no part of this one."""
        run = self._run
        current_run.set(context := RunContext(context=run.root.state.started.context, deps=run.deps, run_id=run.id))
        self._handlers = [Callback(function).given(context) for function in self.functions]
        self._blocks = [not inspect.iscoroutinefunction(handler) for handler in self._handlers]

    async def _make_calls(self) -> None:
        while self._due:
            try:
                if not self._blocks[self._due[0][0]]:
                    place, event = self._due.popleft()
                    await self._handlers[place](event)
                elif pending := await in_thread(self._call_blocking):
                    await pending
            except GeneratorExit, KeyboardInterrupt:
                raise
            except BaseException:  # If this task ended, the run would wait for it for ever.
                if (task := asyncio.current_task()) and task.cancelling():
                    raise
                self._failures += 1
                if self._failures == 1:
                    log.exception("on_event raised in the run %s, which goes on.", self._run.id)

    def _call_blocking(self) -> Awaitable[Any] | None:
        """One thread makes all the calls that are due, since a thread for each delta would cost more than the delta."""
        while self._due and self._blocks[self._due[0][0]]:
            place, event = self._due.popleft()
            if inspect.isawaitable(returned := self._handlers[place](event)):
                return returned
        return None
