"""How long a server asks its caller to wait."""

import contextlib
import email.utils
import time
from collections.abc import Mapping

_LONGEST_DELAY = 86_400.0  # A delay is recorded as JSON, which has no infinity.


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that the headers give, as a number or as a date. None if they give none."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with contextlib.suppress(KeyError, ValueError, OverflowError):
            date = email.utils.parsedate_tz(headers[name])
            seconds = email.utils.mktime_tz(date) - time.time() if date else float(headers[name]) * unit
            return min(max(0.0, seconds), _LONGEST_DELAY)
    return None
