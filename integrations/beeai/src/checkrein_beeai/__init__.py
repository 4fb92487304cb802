"""A BeeAI Requirement that checks a remote endpoint before an MCP call or an A2A handoff."""

from .binding import RemoteToolBinding
from .handoff import a2a_binding
from .mcp_tools import mcp_bindings
from .preflight import EndpointRefused, LocalProber, Observation, PreflightClient, PreflightPolicy, Target
from .requirement import AgentGuildPreflightRequirement

__all__ = [
    "AgentGuildPreflightRequirement",
    "EndpointRefused",
    "LocalProber",
    "Observation",
    "PreflightClient",
    "PreflightPolicy",
    "RemoteToolBinding",
    "Target",
    "a2a_binding",
    "mcp_bindings",
]
