"""Trying a server again after a failure that may pass, within a bound."""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable

from ..preflight.http import never_sent
from ..preflight.outages import delay_after

DELAYS = (0.2, 0.4, 0.8, 1.6)
"""The seconds before each retry, unless the server asks for more."""
MOST_SECONDS = 30.0

_log = logging.getLogger("checkrein")


class Backoff:
    """The waits of one operation. They use at most half of its `timeout`, so that the last try has time to finish."""

    def __init__(self, server: str, timeout: float | None = None) -> None:
        self._server = server
        self._delays = iter(DELAYS)
        self._deadline = time.monotonic() + (min(timeout / 2, MOST_SECONDS) if timeout else MOST_SECONDS)

    async def wait(self, asked: float | None) -> bool:
        """Wait for the next try, if there is to be one. `asked` is None for a failure that will not pass."""
        if asked is None or (own := next(self._delays, None)) is None:
            return False
        delay = max(asked, own) + random.uniform(0, own / 4)
        if time.monotonic() + delay > self._deadline:
            return False
        _log.info("The server %r is unavailable. Trying again in %.1f s.", self._server, delay)
        await asyncio.sleep(delay)
        return True

    async def retry[T](self, attempt: Callable[[], Awaitable[T]], *, has_effects: bool = False) -> T:
        """The result of the first attempt that works. One that `has_effects` is repeated only if it was not sent."""
        while True:
            try:
                return await attempt()
            except Exception as error:
                if (has_effects and not never_sent(error)) or not await self.wait(delay_after(error)):
                    raise
