"""The part of the fold that counts what a run and its sub-agents have spent, or may have."""

from typing import NamedTuple

from ..types.events import ModelRequested, ModelResponded, RequestFailed
from ..types.messages import Usage


class Baseline(NamedTuple):
    """A request whose usage arrived: its size, and the tokens that it and its reply came to."""

    size: int
    preamble: tuple[int, int]
    tokens: int
    messages: int
    model: str
    is_only_a_bound: bool = False
    """Messages have been compacted since, so `tokens` is more than they now come to."""

    def compacted(self, removed_size: int, removed_messages: int) -> Baseline:
        """Taking text out adds no tokens, so the report still bounds a request if what replaced it counts as new."""
        messages = max(self.messages - removed_messages, 0)
        return self._replace(size=self.size - removed_size, messages=messages, is_only_a_bound=True)


class Spending:
    def __init__(self) -> None:
        self.usage = Usage()
        self.committed_usd = 0.0
        """What was reported, plus the reservations of requests that are in flight or never reported."""
        self.in_flight = 0
        self.requests = 0
        """Those that were answered, or are in flight."""
        self.tokens = 0
        """What counts towards a token limit."""
        self._costs: list[float | None] = []

    def reserve(self, event: ModelRequested) -> None:
        self.committed_usd += event.reserved_usd
        self.in_flight += 1
        self.requests += 1

    def settle(self, event: ModelResponded | RequestFailed) -> None:
        self.usage += event.usage
        self.committed_usd += (event.cost_usd or 0) - event.released_usd
        self.in_flight -= 1
        self.requests -= isinstance(event, RequestFailed)
        self.tokens += event.usage.total_tokens or (event.guessed_tokens if isinstance(event, ModelResponded) else 0)
        self._costs.append(event.cost_usd)

    @property
    def cost_usd(self) -> float | None:
        """None if any reply was unpriced or had no usage: a part of the cost must not pass for the whole."""
        return None if None in self._costs else self.reported_usd

    @property
    def reported_usd(self) -> float:
        return sum(filter(None, self._costs), 0.0)

    @property
    def unreported_usd(self) -> float:
        return max(0, round(self.committed_usd - self.reported_usd, 10))
