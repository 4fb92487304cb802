"""Observing a remote endpoint, and deciding by the caller's policy whether to use it.

This folder is also shipped inside `checkrein_beeai`, so it imports nothing from outside itself but libraries.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from .cache import EvidenceCache, Observer
from .cards import CardRefused, Interface, choose_interface, interfaces, narrow_card
from .checks import CHECK_NAMES, Check
from .observation import Observation
from .policy import Decision, PreflightPolicy, Reason
from .route import Route
from .screening import EndpointRefused, screen_endpoint
from .target import Target

if TYPE_CHECKING:
    from .guild import PreflightClient
    from .local import LocalProber
    from .pinning import PinnedTransport
else:

    def __getattr__(name):
        """What needs an HTTP library loads on first use."""
        modules = {"PreflightClient": ".guild", "LocalProber": ".local", "PinnedTransport": ".pinning"}
        if name not in modules:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(modules[name], __name__), name)


__all__ = [
    "CHECK_NAMES",
    "CardRefused",
    "Check",
    "Decision",
    "EndpointRefused",
    "EvidenceCache",
    "Interface",
    "LocalProber",
    "Observation",
    "Observer",
    "PinnedTransport",
    "PreflightClient",
    "PreflightPolicy",
    "Reason",
    "Route",
    "Target",
    "choose_interface",
    "interfaces",
    "narrow_card",
    "screen_endpoint",
]
