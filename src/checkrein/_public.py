"""Every name that users import from `checkrein`."""

from .agent import Agent
from .chat import Chat
from .errors import ChatBusy, CheckreinError, NoOutput, ProviderError, ServerError, SetupError, ToolError
from .events import (
    Event,
    ModelRequested,
    ModelResponded,
    RequestFailed,
    RequestRetried,
    RunEnded,
    RunStarted,
    Status,
    TextDelta,
    ThinkingDelta,
    ToolFinished,
    ToolStarted,
)
from .messages import Media, Message, ToolCall, Usage
from .providers.mock import Mock, MockCall, MockTurn
from .result import Result, RunFinished
from .settings import Network, Price
from .stream import Stream
from .tools.base import Tool
from .tools.function import tool
from .tools.mcp.settings import MCP

__all__ = [
    "MCP",
    "Agent",
    "Chat",
    "ChatBusy",
    "CheckreinError",
    "Event",
    "Media",
    "Message",
    "Mock",
    "MockCall",
    "MockTurn",
    "ModelRequested",
    "ModelResponded",
    "Network",
    "NoOutput",
    "Price",
    "ProviderError",
    "RequestFailed",
    "RequestRetried",
    "Result",
    "RunEnded",
    "RunFinished",
    "RunStarted",
    "ServerError",
    "SetupError",
    "Status",
    "Stream",
    "TextDelta",
    "ThinkingDelta",
    "Tool",
    "ToolCall",
    "ToolError",
    "ToolFinished",
    "ToolStarted",
    "Usage",
    "tool",
]
