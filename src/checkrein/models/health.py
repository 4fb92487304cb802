"""Whether a model is down, so that every run need not find that out for itself."""

import time

from .._base.errors import ProviderError

REST_SECONDS = 30.0
_LONGEST_REST = 600.0
_FAULTS_OF_THE_REQUEST = (400, 403, 413, 422)  # Moderation refuses one prompt with 403.


def is_outage(error: ProviderError) -> bool:
    """Whether other requests would fail too. What was wrong with one request says nothing of the model."""
    is_general = error.kind == "transient" or (error.kind == "permanent" and error.status is not None)
    return is_general and error.status not in _FAULTS_OF_THE_REQUEST


class Health:
    """A circuit breaker. A model that has failed rests, and then one run tries it while the others keep away."""

    def __init__(self) -> None:
        self._down_until: float | None = None

    def admits(self) -> bool:
        """Whether to send it a request now."""
        if self._down_until is None:
            return True
        if time.monotonic() < self._down_until:
            return False
        self._down_until = time.monotonic() + REST_SECONDS
        return True

    def answered(self) -> None:
        self._down_until = None

    def failed(self, error: ProviderError) -> None:
        if is_outage(error):
            self._down_until = time.monotonic() + min(max(REST_SECONDS, error.retry_after or 0), _LONGEST_REST)
