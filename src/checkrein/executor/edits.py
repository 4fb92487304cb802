"""What an approver's edit of a call must not get past, besides the checks on every call."""

from .._base.text import shown_arguments
from ..state.recorder import Recorder
from ..tools.base import Tool
from ..types.messages import ToolCall


def objection_to_edit(recorder: Recorder, tool: Tool, call: ToolCall) -> str | None:
    """The approver was warned about the call as it was put to them, and not about what they made of it."""
    if started := recorder.state.started_calls.get(call.id):
        return None if started.arguments == call.arguments else "It has been sent once with other arguments."
    records = () if tool.idempotent else (one.state.calls for one in recorder.payers)
    if any(calls.is_unknown(call, tool.schema, tool.validated) for calls in records):
        return "The same call was made before, and may have taken effect."
    return None


def mention_edit(recorder: Recorder, call: ToolCall) -> str:
    """What the model needs in order to understand the denial of a call that is not the one it made."""
    edit = recorder.state.waiting.edit_of(call.id)
    return "" if edit is None else f"A person changed its arguments to {shown_arguments(edit)}. "
