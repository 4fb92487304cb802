"""Decides, before each request, whether the limits allow it and how much it may write."""

import math
import zlib
from typing import NamedTuple

import msgspec

from .._base.concurrency import is_blocked
from .._base.errors import LimitHit, SetupError
from ..models.base import Model, Request
from ..models.ceiling import refuse_unbounded, worst_case
from ..models.settings import DEFAULT_MAX_TOKENS
from ..state.usage import Baseline
from ..types.events import Limit, ModelRequested, Status
from ..types.messages import Media, Part, ToolResult
from ..types.tools import ToolSpec
from .config import AgentConfig
from .run import Run
from .settings import REQUESTS_PER_TURN

LIMIT_STATUSES: dict[Limit, Status] = {
    "turns": "max_turns_reached",
    "requests": "max_turns_reached",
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


class Purchase(NamedTuple):
    max_tokens: int | None
    reserved_usd: float


async def admit(run: Run, request: Request, *, extends_the_last: bool) -> ModelRequested:
    """Note the event that reserves this request, once the limits allow it. Raises `LimitHit`.

    If a hook has replaced the messages, the last report says nothing of this request, nor will this one's of the next.
    """
    while True:
        with run.shared.purse.lock:
            if requested := _reservation(run, request, extends_the_last):
                run.note(requested)
                return requested
            settled = run.shared.purse.next_settlement()
        await settled


def _reservation(run: Run, request: Request, extends_the_last: bool) -> ModelRequested | None:
    """None if the request should wait for money that others have reserved, and will most likely hand back."""
    cap, clamped_by = _within_counts(run, request.max_tokens)
    ceilings = [(one.config.settings.limits.max_cost_usd, one.state.spending) for one in run.payers]
    if not (rows := [(most - it.committed_usd, most, it) for most, it in ceilings if most is not None]):
        return ModelRequested(run.state.turns + 1, cap, clamped_by)
    left, ceiling, spending = min(rows, key=lambda row: row[0])
    size, preamble = request_size(request, run.config.model)
    rates = _worst_case(run.config, input_bound(size, preamble, run.state.baseline if extends_the_last else None))
    bought = afford(left, *rates, cap)
    clamped = bought is None or bought.max_tokens not in (cap, cap or DEFAULT_MAX_TOKENS)
    if clamped and spending.in_flight and not any(is_blocked(one.shared.loop) for one in run.payers):
        return None
    if bought is None:
        raise LimitHit(
            "cost",
            f"The next request could cost ${rates[0] + SMALLEST_REPLY * rates[1]:.4f} or more, and "
            f"${max(left, 0):.4f} of limits.max_cost_usd (${ceiling:g}) is left.",
        )
    limit = "cost" if clamped else clamped_by
    return ModelRequested(
        run.state.turns + 1, bought.max_tokens, limit, bought.reserved_usd, size * extends_the_last, preamble
    )


def _worst_case(config: AgentConfig, input_tokens: int) -> tuple[float, float]:
    """The dollars that no cap on the output can lower, and the dollars for each token of that cap."""
    if (pricing := config.pricing) is None:
        raise SetupError(
            f"limits.max_cost_usd cannot be kept, because {config.model.name} has no known price. Give its dollars "
            "per million tokens: price={'input': ..., 'output': ...}.",
            setting=("limits", "max_cost_usd"),
        )
    input_usd, usd_per_token = worst_case(pricing, config.settings, input_tokens)
    return input_usd + config.model.uncapped_tokens * usd_per_token, usd_per_token


def check_ceiling(config: AgentConfig, ceiling: float) -> None:
    """Refuse a ceiling that this agent's model could not be held to."""
    refuse_unbounded(config.settings)
    if config.pricing and not config.model.uncapped_tokens:
        return
    least, _ = _worst_case(config, _REQUEST_ALLOWANCE)
    if 0 < ceiling < least:
        raise SetupError(
            f"limits.max_cost_usd (${ceiling:g}) cannot be kept, because {config.model.name} bills reasoning that "
            f"max_tokens does not bound: one request could cost ${least:.2f}. Raise the ceiling above that, or choose "
            "a model whose reasoning is capped.",
            setting=("limits", "max_cost_usd"),
        )


def refuse_overspent(run: Run) -> None:
    """A provider may bill more than it was allowed to. Such a run is never ok."""
    ceiling, spent = run.config.settings.limits.max_cost_usd, run.state.spending.reported_usd
    if ceiling is not None and spent > ceiling + _ROUNDING:
        raise LimitHit(
            "cost",
            f"The provider billed more than was reserved, and the run has cost ${spent:.4f}; limits.max_cost_usd is "
            f"${ceiling:g}. Check that it honours max_tokens.",
        )


def _within_counts(run: Run, cap: int | None) -> tuple[int | None, Limit | None]:
    if (most := run.config.settings.turn_limit) is not None and run.state.turns >= most:
        raise LimitHit("turns", f"The model was called {most} times without finishing. Raise max_turns.")
    clamped_by: Limit | None = None
    for one in run.payers:
        if (most := _request_limit(one)) is not None and one.state.spending.requests >= most:
            raise LimitHit("requests", f"The run and its sub-agents made {most} requests. Raise limits.max_requests.")
        if (budget := one.config.settings.limits.max_tokens) is not None:
            if (left := budget - one.state.spending.tokens) <= 0:
                raise LimitHit("tokens", f"The run has used {budget - left:,} tokens; limits.max_tokens is {budget:,}.")
            if max(left, SMALLEST_REPLY) < (cap or DEFAULT_MAX_TOKENS):
                cap, clamped_by = max(left, SMALLEST_REPLY), "tokens"
    return cap, clamped_by


def _request_limit(run: Run) -> int | None:
    """Each agent has turns of its own, so without this a tree of them would multiply the limit at every level."""
    limits = run.config.settings.limits
    if "max_requests" in limits.model_fields_set:
        return limits.max_requests
    if run.parent or run.outer or run.state.spending.requests < REQUESTS_PER_TURN:
        return None
    turns = [config.settings.turn_limit for _, config in run.config.with_sub_agents()]
    return None if None in turns else REQUESTS_PER_TURN * max(filter(None, turns))


def afford(left_usd: float, input_usd: float, usd_per_token: float, cap: int | None) -> Purchase | None:
    """The most output, up to `cap`, that the money covers after the input; None if that is too little to be of use."""
    if not usd_per_token:
        return Purchase(cap, input_usd) if input_usd <= left_usd else None
    cap = cap or DEFAULT_MAX_TOKENS
    tokens = min(cap, math.floor((left_usd - input_usd - _ROUNDING) / usd_per_token))
    return Purchase(tokens, input_usd + tokens * usd_per_token) if tokens >= min(cap, SMALLEST_REPLY) else None


def input_bound(size: int, preamble: tuple[int, int], baseline: Baseline | None) -> int:
    """The most input tokens that a request can come to: those last reported, plus all that was added since."""
    if baseline is None:
        return size
    # Nothing is known of a system prompt or tools that have changed, so the new ones count in full.
    replaced = 0 if preamble == baseline.preamble else baseline.preamble[0]
    return min(size, baseline.tokens + max(0, size - baseline.size + replaced))


def request_size(request: Request, model: Model) -> tuple[int, tuple[int, int]]:
    """A token for every byte, since no tokeniser makes more, plus the allowances.

    It comes with the size and checksum of the preamble, which is the system prompt and the tools.
    """
    tools = [[tool.name, tool.description, tool.longest_schema] for tool in request.tools]
    if request.output_schema:  # It is sent as a tool's schema is, and to a local server in the prompt too.
        tools += [[ToolSpec("", "", request.output_schema).longest_schema]] * 2
    preamble = msgspec.json.encode([request.system, tools])
    size = len(preamble) + (_TOOLS_ALLOWANCE + _PART_ALLOWANCE * len(tools) if tools else 0)
    messages = request.fold(
        (request_size, model.name), int, lambda total, said: total + sum(_part_size(p, model) for p in said.content)
    )
    return _REQUEST_ALLOWANCE + size + messages, (size, zlib.crc32(preamble))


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
