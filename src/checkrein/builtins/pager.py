"""The built-in that lets the model read on in a result that was cut."""

from functools import partial
from typing import Any

from .._base.json_schema import JsonSchema
from ..state.conversation import PAGER
from ..tools.base import Tool
from ..tools.context import current_call
from ..types.tools import ToolOutput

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
_CHECKER = JsonSchema(_SCHEMA)


async def _read_on(most_chars: int | None, arguments: dict[str, Any]) -> ToolOutput:
    whole = current_call()[0].state.conversation.whole_results.get(arguments["call_id"])
    if whole is None:
        return ToolOutput("No cut result with that call_id is at hand. Make the original call again.", "error")
    start, length = int(arguments["offset"]), int(arguments.get("length", 20_000))
    end = start + (min(length, most_chars - _FOOTER_ROOM) if most_chars else length)
    footer = f"The next offset is {end}, of {len(whole):,}." if end < len(whole) else "This is the end."
    return ToolOutput(f"{whole[start:end]}\n[{footer}]")


def pager_tool(max_result_chars: int | None) -> Tool:
    """Lets the model read on in a result that was cut. It is offered once there is one."""
    return Tool(
        PAGER,
        "Read more of a tool result that was cut.",
        _SCHEMA,
        checker=_CHECKER,
        prepare=lambda arguments: partial(_read_on, max_result_chars, arguments),
        when=lambda run: bool(run.recorder and run.recorder.state.conversation.whole_results),
        idempotent=True,
        built_in=True,
    )
