"""One of an agent's servers, with what the gate last learnt of it."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from ..errors import SetupError
from ..preflight import Observation, Target
from ..redaction import Secrets
from ..tools.a2a.settings import A2ASettings
from .settings import ServerSettings


class Server:
    def __init__(self, settings: ServerSettings, name: str, secrets: Secrets) -> None:
        self.settings = settings
        self.name = name
        self.kind = "a2a" if isinstance(settings, A2ASettings) else "mcp"
        self.address: str | None = None
        """The IP address that the last allowed probe reached, and so the one that calls go to."""
        self.card: dict[str, Any] | None = None
        """An A2A agent's card as last probed, cut down to the approved interface."""
        self.refusal = ""
        """Why its tools could not be listed again, if that was for want of credentials."""
        self._card_json: str | None = None
        self.target = _target(settings, secrets) if settings.url else None
        """None for a child process, which is not probed."""

    def trust(self, observation: Observation) -> None:
        self.address = observation.address or self.address
        if observation.card_json not in (None, self._card_json):
            self._card_json, self.card = observation.card_json, observation.card


def _target(settings: ServerSettings, secrets: Secrets) -> Target:
    from .http import auth_of

    url = str(settings.url)
    common: dict[str, Any] = {"headers": settings.headers, "auth": auth_of(settings, secrets)}
    try:
        if isinstance(settings, A2ASettings):
            return Target(url, "a2a", card=settings.card, trusted_keys=settings.trusted_keys, **common)
        return Target(url, "mcp", **common)
    except (TypeError, ValueError) as error:
        raise SetupError(f"The server {settings.label!r} is not valid. {error}") from None


def name_servers(described: Sequence[ServerSettings], secrets: Secrets) -> list[Server]:
    """Each gets its label, numbered from that label's second use on."""
    uses: Counter[str] = Counter()
    servers = []
    for settings in described:
        uses[settings.label] += 1
        number = str(uses[settings.label]) if uses[settings.label] > 1 else ""
        servers.append(Server(settings, settings.label + number, secrets))
    return servers
