"""Decides, before each request, whether the limits allow it and how much it may write."""

import math
from typing import NamedTuple

import msgspec

from ..events import Limit, ModelRequested, Status
from ..messages import Media, Part, ToolResult
from ..providers.model import Model, Request
from ..settings import DEFAULT_MAX_TOKENS
from .context import Run

LIMIT_STATUSES: dict[Limit, Status] = {
    "turns": "max_turns_reached",
    "tokens": "token_budget_exceeded",
    "cost": "cost_limit_reached",
    "duration": "duration_limit_reached",
}
SMALLEST_REPLY = 16  # OpenAI refuses a lower cap.
# In tokens. Providers add a system prompt of their own, a preamble about tools, and framing around each part.
_REQUEST_ALLOWANCE = 800
_TOOLS_ALLOWANCE = 800
_PART_ALLOWANCE = 64
_ROUNDING = 1e-9


class LimitHit(Exception):
    def __init__(self, limit: Limit, reason: str) -> None:
        super().__init__(reason)
        self.limit: Limit = limit
        self.reason = reason


class Purchase(NamedTuple):
    max_tokens: int | None
    reserved_usd: float


async def admit(run: Run, request: Request) -> ModelRequested:
    """The event that reserves this request. Note it before anything else is awaited. Raises `LimitHit`."""
    while True:
        cap, clamped_by = _within_counts(run, request.max_tokens)
        ceilings = [(one.plan.settings.limits.max_cost_usd, one.state.spending) for one in run.lineage]
        if not any(ceiling for ceiling, _ in ceilings):
            return ModelRequested(run.state.turns + 1, cap, clamped_by)
        left, ceiling, spending = min(((c - s.committed_usd, c, s) for c, s in ceilings if c), key=lambda row: row[0])
        model, size = run.plan.model, request_size(request, run.plan.model)
        assert model.pricing  # Set-up refuses a ceiling over an unpriced model.
        rates = model.pricing.worst_case(input_bound(size, run.state.baseline), run.plan.settings.network.total_timeout)
        bought = afford(left, *rates, cap)
        clamped = bought is None or bought.max_tokens not in (cap, cap or DEFAULT_MAX_TOKENS)
        if clamped and spending.in_flight:
            # Others have reserved their worst case, and will most likely hand some back.
            run.family.settled.clear()
            await run.family.settled.wait()
        elif bought is None:
            raise LimitHit(
                "cost",
                f"The next request could cost ${rates[0] + SMALLEST_REPLY * rates[1]:.4f} or more, and "
                f"${max(left, 0):.4f} of limits.max_cost_usd (${ceiling:g}) is left.",
            )
        else:
            limit = "cost" if clamped else clamped_by
            return ModelRequested(run.state.turns + 1, bought.max_tokens, limit, bought.reserved_usd, size)


def _within_counts(run: Run, cap: int | None) -> tuple[int | None, Limit | None]:
    if run.state.turns >= (most := run.plan.settings.turn_limit):
        raise LimitHit("turns", f"The model was called {most} times without finishing. Raise max_turns.")
    clamped_by: Limit | None = None
    for one in run.lineage:
        if budget := one.plan.settings.limits.max_tokens:
            if (left := budget - one.state.spending.tokens) <= 0:
                raise LimitHit("tokens", f"The run has used {budget - left:,} tokens; limits.max_tokens is {budget:,}.")
            if max(left, SMALLEST_REPLY) < (cap or DEFAULT_MAX_TOKENS):
                cap, clamped_by = max(left, SMALLEST_REPLY), "tokens"
    return cap, clamped_by


def afford(left_usd: float, input_usd: float, usd_per_token: float, cap: int | None) -> Purchase | None:
    """The most output, up to `cap`, that the money covers after the input; None if that is too little to be of use."""
    if not usd_per_token:
        return Purchase(cap, input_usd) if input_usd <= left_usd else None
    cap = cap or DEFAULT_MAX_TOKENS
    tokens = min(cap, math.floor((left_usd - input_usd - _ROUNDING) / usd_per_token))
    return Purchase(tokens, input_usd + tokens * usd_per_token) if tokens >= min(cap, SMALLEST_REPLY) else None


def input_bound(size: int, baseline: tuple[int, int] | None) -> int:
    """The most input tokens that a request can come to: those last reported, plus all that was added since."""
    if baseline is None:
        return size
    size_then, tokens_then = baseline
    return tokens_then + max(0, size - size_then)


def request_size(request: Request, model: Model) -> int:
    """A token for every byte, since no tokeniser makes more, plus the allowances."""
    tools = [[tool.name, tool.description, tool.schema] for tool in request.tools]
    size = _REQUEST_ALLOWANCE + len(msgspec.json.encode([request.system, tools]))
    size += _TOOLS_ALLOWANCE + _PART_ALLOWANCE * len(tools) if tools else 0
    return size + request.fold(
        (request_size, model.name), int, lambda total, said: total + sum(_part_size(p, model) for p in said.content)
    )


def _part_size(part: Part, model: Model) -> int:
    if isinstance(part, Media):
        return (
            2 * _PART_ALLOWANCE
            + len(f"{part.name}{part.url}".encode())
            + (model.most_tokens(part) if model.takes(part) else 0)
        )
    if isinstance(part, ToolResult) and part.media:
        return _part_size(msgspec.structs.replace(part, media=()), model) + sum(
            _part_size(one, model) for one in part.media
        )
    return _PART_ALLOWANCE + len(msgspec.json.encode(part))
