"""Stands in for your logins and your database."""

import re
import secrets
from dataclasses import dataclass, field


@dataclass
class Customer:
    """A run's `deps`: what must never be saved, and what may change during a chat."""

    id: int
    shop_token: str = field(repr=False)
    plan: str
    refunds: dict[str, int] = field(default_factory=dict)
    """The orders that were refunded, by idempotency key."""


class Accounts:
    def __init__(self) -> None:
        self._customers: dict[int, Customer] = {}

    def get(self, id: int) -> Customer:
        return self._customers.setdefault(
            id, Customer(id, f"shop-{secrets.token_hex(8)}-{id}", "pro" if id % 2 else "free")
        )

    def forget(self, id: int) -> None:
        """If they come back, they get a new token, and so a new session at the shop."""
        self._customers.pop(id, None)

    def log_in(self, token: str) -> Customer | None:
        return self.get(int(found[1])) if (found := re.fullmatch("login-([0-9]{1,6})", token)) else None
