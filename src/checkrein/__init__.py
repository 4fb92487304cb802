"""Checkrein: an agent loop that checks before it acts.

Each name loads on first use, so that `checkrein --help` starts at once. `X as X` tells type checkers to export it.
"""

from typing import TYPE_CHECKING

lazy from ._base.errors import ChatBusy as ChatBusy
lazy from ._base.errors import CheckreinError as CheckreinError
lazy from ._base.errors import DefinitionsChanged as DefinitionsChanged
lazy from ._base.errors import EndpointDenied as EndpointDenied
lazy from ._base.errors import JournalError as JournalError
lazy from ._base.errors import NoOutput as NoOutput
lazy from ._base.errors import ProviderError as ProviderError
lazy from ._base.errors import ReplayMismatch as ReplayMismatch
lazy from ._base.errors import RunBusy as RunBusy
lazy from ._base.errors import RunConflict as RunConflict
lazy from ._base.errors import RunSuspended as RunSuspended
lazy from ._base.errors import ServerError as ServerError
lazy from ._base.errors import SetupError as SetupError
lazy from ._base.errors import ToolError as ToolError
lazy from .agent import Agent as Agent
lazy from .answer.completion import Completion as Completion
lazy from .answer.completion import Confidence as Confidence
lazy from .answer.guardrails import Check as Check
lazy from .answer.guardrails import Judge as Judge
lazy from .answer.guardrails import Length as Length
lazy from .answer.guardrails import Regex as Regex
lazy from .answer.guardrails import Schema as Schema
lazy from .answer.guardrails import Verdict as Verdict
lazy from .chat import Chat as Chat
lazy from .executor.hooks import Hooks as Hooks
lazy from .journal.journal import Journal as Journal
lazy from .loop.settings import Limits as Limits
lazy from .models.base import Model as Model
lazy from .models.base import Request as Request
lazy from .models.mock import Mock as Mock
lazy from .models.mock import MockCall as MockCall
lazy from .models.mock import MockTurn as MockTurn
lazy from .models.reply import Reply as Reply
lazy from .models.settings import Network as Network
lazy from .preflight import Observation as Observation
lazy from .preflight import PreflightPolicy as PreflightPolicy
lazy from .servers.a2a.settings import A2A as A2A
lazy from .servers.gate import Preflight as Preflight
lazy from .servers.mcp.oauth_settings import OAuth as OAuth
lazy from .servers.mcp.settings import MCP as MCP
lazy from .stream import Stream as Stream
lazy from .tools.base import Tool as Tool
lazy from .tools.context import RunContext as RunContext
lazy from .tools.context import idempotency_key as idempotency_key
lazy from .tools.context import run_context as run_context
lazy from .tools.function import tool as tool
lazy from .tools.toolset import OpenToolset as OpenToolset
lazy from .tools.toolset import Toolset as Toolset
lazy from .types.events import AnswerRejected as AnswerRejected
lazy from .types.events import ApprovalDecided as ApprovalDecided
lazy from .types.events import ApprovalRequested as ApprovalRequested
lazy from .types.events import AssertionFailed as AssertionFailed
lazy from .types.events import CallResolved as CallResolved
lazy from .types.events import CallWaiting as CallWaiting
lazy from .types.events import ContextShrunk as ContextShrunk
lazy from .types.events import Emitted as Emitted
lazy from .types.events import EndpointObserved as EndpointObserved
lazy from .types.events import Event as Event
lazy from .types.events import GuardrailEscalation as GuardrailEscalation
lazy from .types.events import GuardrailFailed as GuardrailFailed
lazy from .types.events import GuardrailPassed as GuardrailPassed
lazy from .types.events import LimitReached as LimitReached
lazy from .types.events import Logged as Logged
lazy from .types.events import ModelRequested as ModelRequested
lazy from .types.events import ModelResponded as ModelResponded
lazy from .types.events import QuestionAnswered as QuestionAnswered
lazy from .types.events import QuestionAsked as QuestionAsked
lazy from .types.events import RemoteContextChanged as RemoteContextChanged
lazy from .types.events import RemoteTaskStarted as RemoteTaskStarted
lazy from .types.events import RequestFailed as RequestFailed
lazy from .types.events import RequestPrepared as RequestPrepared
lazy from .types.events import RequestRetried as RequestRetried
lazy from .types.events import RunEnded as RunEnded
lazy from .types.events import RunResumed as RunResumed
lazy from .types.events import RunStarted as RunStarted
lazy from .types.events import SecretRedacted as SecretRedacted
lazy from .types.events import Status as Status
lazy from .types.events import SubAgentEvent as SubAgentEvent
lazy from .types.events import TextDelta as TextDelta
lazy from .types.events import ThinkingDelta as ThinkingDelta
lazy from .types.events import ToolFinished as ToolFinished
lazy from .types.events import ToolNotSent as ToolNotSent
lazy from .types.events import ToolStarted as ToolStarted
lazy from .types.events import ToolWithheld as ToolWithheld
lazy from .types.messages import Media as Media
lazy from .types.messages import Message as Message
lazy from .types.messages import Text as Text
lazy from .types.messages import Thinking as Thinking
lazy from .types.messages import ToolCall as ToolCall
lazy from .types.messages import ToolResult as ToolResult
lazy from .types.messages import Usage as Usage
lazy from .types.price import Price as Price
lazy from .types.result import Result as Result
lazy from .types.result import RunFinished as RunFinished
lazy from .types.result import Wait as Wait
lazy from .types.tools import ToolSpec as ToolSpec

if not TYPE_CHECKING:
    __all__ = [name for name in globals() if name[0] != "_" and name != "TYPE_CHECKING"]
