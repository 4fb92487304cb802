"""Stands in for your logins and your database."""

import re
from dataclasses import dataclass, field


@dataclass
class Customer:
    """What a run needs that must never be saved: its `deps`."""

    id: int
    shop_token: str = field(repr=False)
    refunds: dict[str, int] = field(default_factory=dict)
    """The orders that were refunded, by idempotency key."""

    @property
    def context(self) -> dict[str, object]:
        return {"customer": self.id, "plan": "pro" if self.id % 2 else "free"}


class Accounts:
    def __init__(self) -> None:
        self._customers: dict[int, Customer] = {}

    def get(self, id: int) -> Customer:
        return self._customers.setdefault(id, Customer(id, f"shop-token-{id:06}"))

    def log_in(self, token: str) -> Customer | None:
        return self.get(int(found[1])) if (found := re.fullmatch("login-([0-9]{1,6})", token)) else None
