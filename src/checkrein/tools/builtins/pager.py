"""Lets the model read on in a result that was cut. It is offered once there is one."""

from functools import partial
from typing import Any

from ...run.context import current_call
from ...run.conversation import PAGER
from ...schemas import Schema
from ..base import Returned, Tool

_FOOTER_ROOM = 100
_SCHEMA = {
    "type": "object",
    "properties": {
        "call_id": {"type": "string", "description": "As the marker gives it."},
        "offset": {"type": "integer", "minimum": 0, "description": "The first character to return."},
        "length": {"type": "integer", "minimum": 1, "default": 20_000},
    },
    "required": ["call_id", "offset"],
    "additionalProperties": False,
}


async def _read_on(arguments: dict[str, Any]) -> Returned:
    run = current_call.get().run
    whole = run.state.conversation.whole_results.get(arguments["call_id"])
    if whole is None:
        return Returned("No cut result with that call_id is at hand. Make the original call again.", "error")
    start, room = (
        int(arguments["offset"]),
        (run.plan.settings.max_result_chars or len(whole) + _FOOTER_ROOM) - _FOOTER_ROOM,
    )
    end = start + min(int(arguments.get("length", 20_000)), room)
    footer = f"The next offset is {end}, of {len(whole):,}." if end < len(whole) else "This is the end."
    return Returned(f"{whole[start:end]}\n[{footer}]")


PAGER_TOOL = Tool(
    PAGER,
    "Read more of a tool result that was cut.",
    _SCHEMA,
    checker=Schema(_SCHEMA),
    prepare=lambda arguments: partial(_read_on, arguments),
    idempotent=True,
    built_in=True,
)
