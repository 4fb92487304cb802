"""Keeps a chat's sessions from send to send, until the chat is dropped, its event loop ends or the program exits."""

import asyncio
import atexit
import concurrent.futures
import contextvars
import os
import weakref
from contextlib import suppress

from .sessions import Owner

_CLOSING_SECONDS = 10


class _Keeper:
    """A task that waits for the chat to go. `asyncio.run` cancels it as the loop ends, which also ends the owner."""

    def __init__(self, chat: object) -> None:
        self.owner = Owner("chat")
        self.loop = asyncio.get_running_loop()
        self.pid = os.getpid()
        self.closed = concurrent.futures.Future[None]()
        self._dropped = asyncio.Event()
        self._key = (id(chat), self.loop)
        self._finalizer = weakref.finalize(chat, self.release)
        self._finalizer.atexit = False
        _keepers[self._key] = self
        self.chat = weakref.ref(chat)
        # The sender's context variables could refer to the chat, and so keep it alive.
        self._task = asyncio.create_task(self._keep(), context=contextvars.Context())

    def release(self) -> None:
        """This may be called in any thread."""
        with suppress(RuntimeError):  # The loop is closed.
            self.loop.call_soon_threadsafe(self._dropped.set, context=contextvars.Context())

    async def _keep(self) -> None:
        with suppress(asyncio.CancelledError):
            await self._dropped.wait()
        try:
            await self.owner.end()
        finally:
            self._finalizer.detach()
            if _keepers.get(self._key) is self:
                del _keepers[self._key]
            self.closed.set_result(None)


_keepers: dict[tuple[int, asyncio.AbstractEventLoop], _Keeper] = {}


def owner_for(chat: object, *, unless: Owner | None) -> Owner:
    """The owner of a chat's sessions on this event loop. A chat that has none yet takes `unless`, if that is given."""
    keeper = _keepers.get((id(chat), asyncio.get_running_loop()))
    if keeper and keeper.chat() is chat and not keeper.owner.has_ended:  # A new chat can have an old one's id.
        return keeper.owner
    return unless or _Keeper(chat).owner


@atexit.register
def _close_at_exit() -> None:
    """The loop that serves `send_sync` never ends."""
    running = [it for it in list(_keepers.values()) if it.pid == os.getpid() and it.loop.is_running()]
    for keeper in running:
        keeper.release()
    concurrent.futures.wait([keeper.closed for keeper in running], _CLOSING_SECONDS)
