"""The state of a run: a fold over its events, with no I/O."""

from collections.abc import Sequence
from typing import Any

import msgspec

from ..events import (
    ModelResponded,
    Recorded,
    RequestFailed,
    RequestRetried,
    RunEnded,
    RunStarted,
    ToolFinished,
    ToolStarted,
)
from ..history import INTERRUPTED, pair_calls
from ..messages import Media, Message, Text, Thinking, ToolCall, ToolResult, Usage
from ..result import Result


class State:
    def __init__(self, history: Sequence[Message] = ()) -> None:
        self.events: list[Recorded] = []
        self.messages = pair_calls(history)
        self.run_id = ""
        self.turns = 0
        self.usage = Usage()
        self.cost_usd: float | None = None
        self.media: list[Media] = []
        self.calls_so_far = 0
        self.unknown_calls: list[ToolCall] = []
        """Calls of this conversation that may or may not have taken effect."""
        self.open_calls: dict[str, ToolCall] = {}
        self.started_calls: set[str] = set()
        self.proposed_answer: ModelResponded | None = None
        self.retries: list[RequestRetried] = []
        """The failed attempts at the coming model call."""
        self.tool_media = True
        self.ended: RunEnded | None = None
        self._results: dict[str, ToolResult] = {}
        self._last_response: ModelResponded | None = None
        self._prompt_at = len(self.messages)
        self._progressed = False
        for asked, answered in zip(self.messages, self.messages[1:], strict=False):
            for call, result in zip(asked.tool_calls, answered.tool_results, strict=True):
                self.calls_so_far += 1
                self._track_outcome(call, result)

    def apply(self, event: Recorded) -> None:
        self.events.append(event)
        match event:
            case RunStarted():
                self.run_id = event.run_id
                self.messages.append(event.prompt)
            case ModelResponded():
                self._spend(event)
                self._respond(event)
            case ToolStarted():
                self.started_calls.add(event.call_id)
            case ToolFinished():
                self.media += event.media
                self._finish_call(ToolResult(event.call_id, event.name, _shown(event), event.outcome, event.media))
            case RequestFailed():
                self._spend(event)
                if isinstance(event, RequestRetried):
                    self._prepare_retry(event)
            case RunEnded():
                self._end(event)

    def _spend(self, event: ModelResponded | RequestFailed) -> None:
        self.usage += event.usage
        if event.cost_usd is not None:
            self.cost_usd = (self.cost_usd or 0) + event.cost_usd

    def _respond(self, event: ModelResponded) -> None:
        self.turns += 1
        self.retries = []
        self._last_response = event
        self.media += [part for part in event.message.content if isinstance(part, Media)]
        if event.finish != "tool_calls":
            self.proposed_answer = event
        if event.finish != "refusal":  # A refusal left in the history draws the same refusal again.
            self._progressed = True
            self.messages.append(event.message)
            self.open_calls = {call.id: call for call in event.tool_calls}
            self.calls_so_far += len(self.open_calls)

    def _finish_call(self, result: ToolResult) -> None:
        self._track_outcome(self.open_calls.pop(result.call_id), result)
        self._results[result.call_id] = result
        if not self.open_calls:
            # In the order of the calls, so that the conversation does not depend on which finished first.
            calls = self.messages[-1].tool_calls
            self.messages.append(Message("tool", tuple(self._results.pop(call.id) for call in calls)))

    def _track_outcome(self, call: ToolCall, result: ToolResult) -> None:
        if result.outcome == "unknown":
            self.unknown_calls.append(call)

    def _prepare_retry(self, event: RequestRetried) -> None:
        self.retries.append(event)
        if event.kind == "malformed_call":
            self.messages.append(Message("user", (Text(f"Your last reply was refused. {event.reason} Try again."),)))
        elif event.kind == "media":
            self.tool_media = False
        elif event.kind == "stale_thinking":
            self.messages = [_without_thinking(message) for message in self.messages]

    def _end(self, event: RunEnded) -> None:
        self.ended = event
        for call in list(self.open_calls.values()):
            if call.id in self.started_calls:
                self._finish_call(ToolResult(call.id, call.name, INTERRUPTED, "unknown"))
            else:
                self._finish_call(
                    ToolResult(call.id, call.name, "The call was not made: the run ended first.", "not_run")
                )

    def history(self) -> list[Message]:
        """What a chat goes on from. A prompt that got nowhere is left out: it could spoil every later send."""
        return self.messages[: None if self._progressed else self._prompt_at]

    def result(self) -> Result[Any]:
        assert self.ended
        text = self._last_response.text if self._last_response else ""
        return Result(
            run_id=self.run_id,
            status=self.ended.status,
            reason=self.ended.reason,
            text=text,
            thinking="\n\n".join(filter(None, [e.thinking for e in self.events if isinstance(e, ModelResponded)])),
            turns=self.turns,
            usage=self.usage,
            cost_usd=self.cost_usd,
            media=self.media,
            events=self.events,
            _output=text,
            _messages=tuple(self.messages),
        )


def _shown(event: ToolFinished) -> str:
    if event.cut_at is None:
        return event.text
    marker = f"[Result cut: this is the first {event.cut_at:,} of {len(event.text):,} characters.]"
    return f"{event.text[: event.cut_at]}\n{marker}"


def _without_thinking(message: Message) -> Message:
    return msgspec.structs.replace(message, content=tuple(p for p in message.content if not isinstance(p, Thinking)))
