"""Cancelling a run: calls with side effects get a few seconds to finish, unless it is cancelled again."""

import asyncio
import sys
from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

GRACE_SECONDS = 5.0


class Grace:
    """The time that a cancelled run, with its sub-agents, gives to its calls in flight."""

    def __init__(self) -> None:
        self._is_over = False
        self._timers: set[asyncio.Timeout] = set()

    async def wait_for(self, tasks: Collection[asyncio.Task[Any]]) -> None:
        """Return when the tasks are done, the time is up, or `end` is called."""
        if tasks and not self._is_over:
            with suppress(TimeoutError):
                async with asyncio.timeout(GRACE_SECONDS) as timer:
                    self._timers.add(timer)
                    try:
                        await asyncio.wait(tasks)
                    finally:
                        self._timers.remove(timer)

    def end(self) -> None:
        self._is_over = True
        for timer in self._timers:
            if not timer.expired():
                timer.reschedule(0)


def cancelled_once() -> AbstractContextManager[Any]:
    """anyio, which Starlette runs on, repeats one cancellation at every await. In here, a repeat is a new one."""
    anyio = sys.modules.get("anyio")
    return anyio.CancelScope(shield=True) if anyio else nullcontext()
