"""The token and duration metrics of OpenTelemetry's GenAI conventions."""

import time
from functools import lru_cache

lazy from opentelemetry.metrics import Histogram, MeterProvider

from ..types.events import ModelResponded, RequestFailed
from .conventions import error_type

# The conventions give these boundaries.
_TOKEN_BUCKETS = [4**power for power in range(14)]
_SECOND_BUCKETS = [0.01 * 2**power for power in range(14)]


class Measurement:
    """One attempt at a model request, from now until `end`."""

    def __init__(self, provider: MeterProvider, attributes: dict[str, str]) -> None:
        self._tokens, self._seconds = _histograms(provider)
        self._attributes = {"gen_ai.operation.name": "chat", **attributes}
        self._began = time.monotonic()

    def end(self, event: ModelResponded | RequestFailed) -> None:
        """Record its duration, and its tokens if the provider reported any."""
        failure = {"error.type": error} if (error := error_type(event)) else {}
        self._seconds.record(time.monotonic() - self._began, self._attributes | failure)
        if event.usage.total_tokens:
            for kind, count in (("input", event.usage.input_tokens), ("output", event.usage.output_tokens)):
                self._tokens.record(count, self._attributes | {"gen_ai.token.type": kind})


@lru_cache(maxsize=1)
def _histograms(provider: MeterProvider) -> tuple[Histogram, Histogram]:
    create = provider.get_meter("checkrein").create_histogram
    return (
        create(
            "gen_ai.client.token.usage",
            "{token}",
            "Number of input and output tokens used.",
            explicit_bucket_boundaries_advisory=_TOKEN_BUCKETS,
        ),
        create(
            "gen_ai.client.operation.duration",
            "s",
            "GenAI operation duration.",
            explicit_bucket_boundaries_advisory=_SECOND_BUCKETS,
        ),
    )
