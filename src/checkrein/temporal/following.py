"""Following a run that a worker has: its events come from the journal, and Temporal says when it is over."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import TYPE_CHECKING, NamedTuple, Self

from temporalio.client import WorkflowFailureError
from temporalio.exceptions import CancelledError
from temporalio.service import RPCError, RPCStatusCode

from .._base.errors import CheckreinError, ServerError
from ..journal.journal import Journal
from ..types.events import OK_STATUSES, Event, RunEnded, TextDelta
from ..types.result import Result, RunFinished
from .connection import Handle, as_error, is_being_cancelled

if TYPE_CHECKING:
    from ..state.state import State

_SHORTEST_WAIT, _LONGEST_WAIT = 0.05, 1.0

log = logging.getLogger("checkrein")


class Begun(NamedTuple):
    workflow: Handle
    seen: int
    """How many of the run's events are from before, and so are not shown."""


class RemoteStream[OutputT]:
    """Iterate it for a run's events; the last is `RunFinished`. The run does not wait for its reader.

    Cancelling the reader, or leaving an `async with` block early, cancels a run that this stream started or resumed.
    """

    def __init__(
        self,
        journal: Journal,
        run_id: str,
        begin: Callable[[], Awaitable[Begun]],
        conclude: Callable[[State], Result[OutputT]],
        cancel: Callable[[str], Awaitable[None]] | None = None,
    ) -> None:
        self.run_id = run_id
        self.result: Result[OutputT] | None = None
        self._conclude = conclude
        self._begin = begin
        self._journal = journal
        self._events = self._follow(cancel)

    async def detach(self) -> str:
        """In place of reading: set the run going, and give its id."""
        await self._begin()
        return self.run_id

    def __aiter__(self) -> Self:
        return self

    def __anext__(self) -> Awaitable[Event]:
        return anext(self._events)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._events.aclose()

    async def wait(self) -> Result[OutputT]:
        """In place of reading: give the result, once there is one."""
        async for _ in self:
            pass
        assert self.result
        return self.result

    async def _follow(self, cancel: Callable[[str], Awaitable[None]] | None) -> AsyncGenerator[Event]:
        async with self._journal.connected(create=False):
            beginning = asyncio.ensure_future(self._begin())  # Cut short, it could leave a run that nobody knows of.
            try:
                async with contextlib.aclosing(self._tail(await asyncio.shield(beginning))) as events:
                    async for event in events:
                        yield event
            except asyncio.CancelledError, GeneratorExit:
                try:
                    await beginning
                    if cancel:
                        await cancel(self.run_id)
                        self._settle(await self._journal.queue.state(self.run_id))
                except CheckreinError as error:
                    log.warning("The run %s may not have been cancelled. %s", self.run_id, error)
                raise
        assert self.result
        yield RunFinished(self.result)

    def _settle(self, state: State) -> None:
        self.result = self._conclude(state) if state.ended else None

    async def _tail(self, begun: Begun) -> AsyncGenerator[Event]:
        state = await self._journal.queue.saved(self.run_id)
        fresh, pause, is_held, is_over = state.events[begun.seen :], _SHORTEST_WAIT, True, False
        status, has_closed = "", False
        ending = asyncio.create_task(_failure_of(begun.workflow))
        try:
            while True:
                for event in fresh:
                    if isinstance(event, RunEnded) and event.status in OK_STATUSES and event.answer:
                        yield TextDelta(event.answer)  # Deltas are not stored.
                    yield event
                # A paused run is let go of first, or a decision on it would be refused.
                if is_over or (state.ended and not state.ended.resumable) or (state.awaits_person and not is_held):
                    break
                pause = _SHORTEST_WAIT if fresh else min(1.5 * pause, _LONGEST_WAIT)
                has_closed = bool((await asyncio.wait([ending], timeout=pause))[0])
                # Closing a cancelled run's workflow takes a worker, and there may be none.
                is_over = has_closed or (status == "cancelled" and not is_held and await _is_closing(begun.workflow))
                fresh, is_held, status = await self._journal.queue.news(self.run_id, len(state.events))
                for event in fresh:
                    state.apply(event)
        finally:
            ending.cancel()
        self._settle(state if state.events else await self._journal.queue.state(self.run_id))
        failure = ending.result() if has_closed and not (state.ended and not state.ended.resumable) else None
        if isinstance(failure, WorkflowFailureError):
            raise as_error(failure, self.result)
        if failure and failure.status != RPCStatusCode.NOT_FOUND:
            raise ServerError(f"Lost Temporal: {failure.message}. The run {self.run_id!r} was not cancelled.")
        if not self.result:
            raise ServerError(f"No workflow has the run {self.run_id!r}, and it is not over. Resume it.")


async def _is_closing(workflow: Handle) -> bool:
    try:
        return await is_being_cancelled(workflow)
    except RPCError:  # Waiting for its result meets the same error, if that lasts.
        return False


async def _failure_of(workflow: Handle) -> WorkflowFailureError | RPCError | None:
    try:
        await workflow.result()
    except WorkflowFailureError as failure:
        return None if isinstance(failure.cause, CancelledError) else failure
    except RPCError as failure:
        return failure
    return None
