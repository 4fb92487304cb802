"""How much output a sum of money buys, under a cost ceiling or a budget."""

import math
from typing import NamedTuple

from ..models.settings import DEFAULT_MAX_TOKENS

SMALLEST_REPLY = 16  # OpenAI refuses a lower cap.
ROUNDING = 1e-9


class Purchase(NamedTuple):
    max_tokens: int | None
    reserved_usd: float


def afford(left_usd: float, input_usd: float, usd_per_token: float, cap: int | None) -> Purchase | None:
    """The most output, up to `cap`, that the money covers after the input; None if that is too little to be of use."""
    if not usd_per_token:
        return Purchase(cap, input_usd) if input_usd <= left_usd else None
    cap = cap or DEFAULT_MAX_TOKENS
    tokens = min(cap, math.floor((left_usd - input_usd - ROUNDING) / usd_per_token))
    return Purchase(tokens, input_usd + tokens * usd_per_token) if tokens >= min(cap, SMALLEST_REPLY) else None
