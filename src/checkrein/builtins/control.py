"""The built-ins that act on the run itself."""

import asyncio
import logging
import re
from typing import Annotated, Any

from pydantic import Field

from .._base.errors import ToolError, did_you_mean
from .._base.json_schema import parse_json
from ..tools.context import RunContext, current_call
from ..types.events import AssertionFailed, Emitted, Logged, QuestionAsked

LONGEST_SLEEP = 300
_LEVELS = {"trace": 5, "debug": 10, "info": 20, "warn": 30, "warning": 30, "error": 40}
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_TERM = r"(\d{1,9}(?:\.\d+)?) ?(ms|s|m|h) ?"

Words = Annotated[str, Field(pattern=r"\S")]

_logger = logging.getLogger("checkrein.agent")
_logger.addHandler(logging.NullHandler())


async def log(level: Annotated[str, Field(description="trace, debug, info, warn or error")], message: str) -> str:
    """Write a line to the run's log."""
    if (level := level.lower()) not in _LEVELS:
        raise ToolError(f"The levels are {', '.join(_LEVELS)}.{did_you_mean(level, _LEVELS)}")
    current_call()[0].note(Logged(level.removesuffix("ing"), message))
    _logger.log(_LEVELS[level], "%r", message)  # Quoted, so that the model cannot forge a log line.
    return "Logged."


async def emit(name: Words, payload: Any = None, payload_json: str | None = None) -> str:
    """Send a named event, with any JSON payload, to the program that runs you."""
    try:
        payload = payload if payload_json is None else parse_json(payload_json)
    except ValueError as error:
        raise ToolError(f"payload_json is not valid JSON: {error}") from None
    current_call()[0].note(Emitted(name, payload))
    return "Emitted."


async def sleep(duration: Annotated[str, Field(description="Such as 500ms, 20s or 1m30s. At most 5m.")]) -> str:
    """Wait."""
    if not re.fullmatch(f"(?:{_TERM})+", duration := duration.strip().lower()):
        raise ToolError("Write the duration with its unit, such as 500ms, 20s or 1m30s.")
    if (seconds := sum(float(number) * _UNITS[unit] for number, unit in re.findall(_TERM, duration))) > LONGEST_SLEEP:
        raise ToolError(f"The longest wait is {LONGEST_SLEEP} s.")
    await asyncio.sleep(seconds)
    return f"Slept for {seconds:g} s."


async def assert_that(condition: bool, message: str = "The model gave no message.") -> str:
    """State something that must hold. If it is false, the run stops and fails."""
    if condition:
        return "It holds."
    current_call()[0].note(AssertionFailed(message))
    raise ToolError(f"The assertion failed: {message}")


async def prompt(run: RunContext, message: Words, default: str | None = None) -> dict[str, Any]:
    """Ask the person a question, and wait for the answer. `default` is used if they answer with an empty line."""
    recorder, call = current_call()
    assert run.approver
    answer = await run.approver.ask(recorder, QuestionAsked(call.id, message, default))
    if answer is None:
        raise ToolError("The person did not answer.")
    use_default = default is not None and not answer.strip()
    return {"response": default if use_default else answer, "default_used": use_default}
