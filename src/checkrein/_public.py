"""Every name that users import from `checkrein`."""

from .agent import Agent
from .answer.completion import Completion, Confidence
from .answer.guardrails import Check, Judge, Length, Regex, Schema, Verdict
from .chat import Chat
from .errors import (
    ChatBusy,
    CheckreinError,
    DefinitionsChanged,
    EndpointDenied,
    NoOutput,
    ProviderError,
    ServerError,
    SetupError,
    ToolError,
)
from .events import (
    AnswerRejected,
    ApprovalDecided,
    ApprovalRequested,
    AssertionFailed,
    ContextShrunk,
    Emitted,
    EndpointObserved,
    Event,
    GuardrailEscalation,
    GuardrailFailed,
    GuardrailPassed,
    LimitReached,
    Logged,
    ModelRequested,
    ModelResponded,
    QuestionAnswered,
    QuestionAsked,
    RequestFailed,
    RequestRetried,
    RunEnded,
    RunStarted,
    Status,
    SubAgentEvent,
    TextDelta,
    ThinkingDelta,
    ToolFinished,
    ToolStarted,
    ToolWithheld,
)
from .messages import Media, Message, ToolCall, Usage
from .preflight import Observation, PreflightPolicy
from .providers.mock import Mock, MockCall, MockTurn
from .providers.prices import Price
from .remote.gate import Preflight
from .result import Result, RunFinished
from .settings import Limits, Network
from .stream import Stream
from .tools.a2a.settings import A2A
from .tools.base import Tool
from .tools.function import tool
from .tools.mcp.settings import MCP

__all__ = [
    "A2A",
    "MCP",
    "Agent",
    "AnswerRejected",
    "ApprovalDecided",
    "ApprovalRequested",
    "AssertionFailed",
    "Chat",
    "ChatBusy",
    "Check",
    "CheckreinError",
    "Completion",
    "Confidence",
    "ContextShrunk",
    "DefinitionsChanged",
    "Emitted",
    "EndpointDenied",
    "EndpointObserved",
    "Event",
    "GuardrailEscalation",
    "GuardrailFailed",
    "GuardrailPassed",
    "Judge",
    "Length",
    "LimitReached",
    "Limits",
    "Logged",
    "Media",
    "Message",
    "Mock",
    "MockCall",
    "MockTurn",
    "ModelRequested",
    "ModelResponded",
    "Network",
    "NoOutput",
    "Observation",
    "Preflight",
    "PreflightPolicy",
    "Price",
    "ProviderError",
    "QuestionAnswered",
    "QuestionAsked",
    "Regex",
    "RequestFailed",
    "RequestRetried",
    "Result",
    "RunEnded",
    "RunFinished",
    "RunStarted",
    "Schema",
    "ServerError",
    "SetupError",
    "Status",
    "Stream",
    "SubAgentEvent",
    "TextDelta",
    "ThinkingDelta",
    "Tool",
    "ToolCall",
    "ToolError",
    "ToolFinished",
    "ToolStarted",
    "ToolWithheld",
    "Usage",
    "Verdict",
    "tool",
]
