"""What spans and metrics share: whether OpenTelemetry is set up, and the attributes of the GenAI conventions."""

import sys
from typing import Any

from ..types.events import ModelResponded, RequestFailed

_PROVIDER_NAMES = {"gemini": "gcp.gemini", "mistral": "mistral_ai", "xai": "x_ai"}
_PLACEHOLDERS = {"ProxyTracerProvider", "NoOpTracerProvider", "_ProxyMeterProvider", "NoOpMeterProvider"}


def provider_in(module: str, getter: str) -> Any:
    """The provider that the program has set, or None. If it has set none, OpenTelemetry is not even imported."""
    get = getattr(sys.modules.get(module), getter, None)
    return provider if get and type(provider := get()).__name__ not in _PLACEHOLDERS else None


def model_attributes(name: str) -> dict[str, str]:
    """For a model that is named as `provider/model`."""
    provider, _, model = name.partition("/")
    return {"gen_ai.provider.name": _PROVIDER_NAMES.get(provider, provider), "gen_ai.request.model": model or provider}


def agent_attributes(name: str | None) -> dict[str, str]:
    """Empty for an agent that has no name."""
    return {"gen_ai.agent.name": name} if name else {}


def error_type(event: ModelResponded | RequestFailed) -> str | None:
    """The `error.type` of a request; None if it was answered."""
    return None if isinstance(event, ModelResponded) else getattr(event, "kind", "failed")
