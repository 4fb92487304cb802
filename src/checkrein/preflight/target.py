"""An endpoint to observe, and what a local probe needs in order to speak to it."""

import json
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from .route import DIRECT, Route
from .urls import origin_of, without_secrets

if TYPE_CHECKING:
    import httpx2


@dataclass(frozen=True, repr=False)
class Target:
    """Equal targets share evidence, so the credentials count towards equality. The Guild is told only the URL."""

    url: str
    protocol: Literal["mcp", "a2a"]
    _: KW_ONLY
    headers: Mapping[str, str] = field(default_factory=dict, compare=False)
    auth: "httpx2.Auth | None" = field(default=None, compare=False)
    credential: str = ""
    """Tells apart the callers of an `auth` that signs for each in its own way."""
    card: Mapping[str, Any] | None = field(default=None, compare=False)
    """An A2A card to use in place of the one that the endpoint serves."""
    trusted_keys: Sequence[Mapping[str, Any]] = field(default=(), compare=False)
    """Public JWKs. Only these can prove a card's signature."""
    route: Route = DIRECT
    """The proxy and certificate authorities for every request about this endpoint."""
    _identity: tuple[int, str] = field(init=False)

    def __post_init__(self) -> None:
        if origin_of(self.url) is None:
            raise ValueError("An endpoint must be an http or https URL with a host, and no spaces.")
        if self.protocol not in ("mcp", "a2a"):
            raise ValueError(f"protocol must be 'mcp' or 'a2a', not {self.protocol!r}.")
        if self.protocol == "mcp" and (self.card is not None or self.trusted_keys):
            raise ValueError("card and trusted_keys are for A2A agents. Remove them from this MCP endpoint.")
        if self.trusted_keys:
            from .signatures import load_keys

            load_keys(self.trusted_keys)
        copies = {
            "headers": dict(self.headers),
            "card": None if self.card is None else deepcopy(dict(self.card)),
            "trusted_keys": tuple(dict(key) for key in self.trusted_keys),
        }
        for name, value in {**copies, "_identity": (id(self.auth), json.dumps(copies, sort_keys=True))}.items():
            object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        return f"Target({without_secrets(self.url)!r}, {self.protocol!r})"
