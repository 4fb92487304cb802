"""Two ways to run things in tasks of their own."""

import asyncio
from collections.abc import Coroutine, Sequence
from contextlib import AbstractAsyncContextManager
from contextvars import Context, ContextVar, copy_context
from typing import Any, Generic, TypeVar

T = TypeVar("T")

current_context: ContextVar[dict[str, Any] | None] = ContextVar("current_context", default=None)


class Owned(Generic[T]):
    """A context that one task enters and leaves, whichever tasks use it: anyio's cancel scopes require that.

    The task sees the context `variables`. By default those are the caller's, less the run context, because what
    serves many runs must not act for the one that happened to open it.
    """

    def __init__(self, context: AbstractAsyncContextManager[T], variables: Context | None = None) -> None:
        if variables is None:
            variables = copy_context()
            variables.run(current_context.set, None)
        self._opened: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._stop = asyncio.Event()
        self._owner = asyncio.create_task(self._own(context), context=variables)

    async def _own(self, context: AbstractAsyncContextManager[T]) -> Exception | None:
        try:
            async with context as value:
                self._opened.set_result(value)
                await self._stop.wait()
        except Exception as error:
            return error
        return None

    @property
    def is_over(self) -> bool:
        return self._stop.is_set() or self._owner.done()

    async def get(self) -> T:
        """The context's value once it is open, or the error that kept it from opening."""
        if not self._opened.done():
            either: list[asyncio.Future[Any]] = [self._opened, self._owner]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if self._opened.done():
            return self._opened.result()
        raise self._owner.result() or asyncio.CancelledError()

    async def close(self) -> None:
        """Leave the context. If the caller is cancelled, the owner still finishes."""
        if not (self._opened.done() or self._stop.is_set() or self._owner.cancelling()):
            self._owner.cancel()
        self._stop.set()
        await asyncio.wait([self._owner])


async def together(coroutines: Sequence[Coroutine[Any, Any, T]]) -> list[T]:
    """Run all at once. The first to fail stops the others, and its own error is raised."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(coroutine) for coroutine in coroutines]
    except ExceptionGroup as errors:
        raise root_cause(errors) from None
    return [task.result() for task in tasks]


def root_cause(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
