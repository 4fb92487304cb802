"""Runs that a tool or a guardrail starts by itself. They spend the limits of the run that is waiting for it."""

import asyncio
import concurrent.futures
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Self

from ..errors import CheckreinError

if TYPE_CHECKING:
    from .context import Run

_current: ContextVar["Scope | None"] = ContextVar("scope", default=None)


class Scope:
    """Goes around a user's code. That code is not over until the runs that it has started are."""

    def __init__(self, run: "Run") -> None:
        self.run = run
        self.is_recording = True
        self._pid = os.getpid()
        self._is_open = True
        self._was_interrupted = False
        self._running: dict[concurrent.futures.Future[None], asyncio.Task[Any]] = {}

    async def __aenter__(self) -> Self:
        self._outer = _current.set(self)
        return self

    async def __aexit__(self, error: type[BaseException] | None, *_: object) -> None:
        with suppress(ValueError):  # A task that is destroyed unfinished gets here in another context.
            _current.reset(self._outer)
        if error is GeneratorExit:
            return
        self._was_interrupted = error is not None
        try:
            if not error:
                await asyncio.sleep(0)  # A run in a task that was only just made gets to start.
                await self._wait()
        finally:
            with self.run.family.purse.lock:
                self._is_open = False
                for task in self._running.values():
                    task.get_loop().call_soon_threadsafe(task.cancel)
            try:
                await self._wait()
            finally:
                self.is_recording = False

    async def _wait(self) -> None:
        while running := list(self._running):
            await asyncio.wait([asyncio.wrap_future(done) for done in running])

    @contextmanager
    def _joined_by(self, run: "Run") -> Iterator[None]:
        task, done = asyncio.current_task(), concurrent.futures.Future[None]()
        assert task
        with self.run.family.purse.lock:
            if self._is_open:
                run.outer, run.family.purse, self._running[done] = self, self.run.family.purse, task
                if task.get_loop() is self.run.family.loop:
                    run.family.grace = self.run.family.grace
            elif self._was_interrupted:  # Its thread cannot be stopped, but must not spend outside the limits.
                raise CheckreinError("The run was not started, because the call that asked for it was interrupted.")
        try:
            yield
        finally:
            with self.run.family.purse.lock:
                self._running.pop(done, None)
            done.set_result(None)


def _scope_here() -> Scope | None:
    """A process that is forked inside a tool has only a dead copy of the run."""
    return scope if (scope := _current.get()) and scope._pid == os.getpid() else None


@contextmanager
def nested(run: "Run") -> Iterator[None]:
    """Around a run. If another run's tool or guardrail is starting it, it joins that run."""
    if run.parent or (scope := _scope_here()) is None:
        yield
    else:
        with scope._joined_by(run):
            yield


def inherited_context() -> dict[str, Any] | None:
    """The context of the run whose tool or guardrail is asking, if one is."""
    scope = _scope_here()
    return scope.run.lineage[-1].state.started.context if scope and scope._is_open else None
