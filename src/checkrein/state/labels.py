"""The part of the fold that knows which labels a conversation has, and which each call was made under."""

from collections.abc import Iterable

from ..types.messages import Message, ToolResult, labelled

_NONE = frozenset[str]()


class Labels:
    """Each new message is given all the labels so far, so that whatever keeps messages keeps labels too."""

    def __init__(self) -> None:
        self.shown = _NONE
        """Those of the messages. A turn's results join the messages together, once the last is in."""
        self.arrived = _NONE
        """Those of the results that are in, whether or not their turn is over."""
        self._of_result: dict[str, frozenset[str]] = {}
        self._seen_by: dict[str, frozenset[str]] = {}

    def seen_by(self, call_id: str) -> frozenset[str]:
        return self._seen_by.get(call_id, _NONE)

    def of_result(self, call_id: str) -> frozenset[str]:
        """Those that the call's result has, or will have."""
        return self._of_result.get(call_id, _NONE)

    def expect(self, call_id: str, labels: Iterable[str]) -> None:
        self._of_result[call_id] = self.of_result(call_id).union(labels)

    def add_result(self, result: ToolResult) -> None:
        if result.call_id in self._of_result and result.outcome != "not_run":
            self.arrived |= self._of_result[result.call_id]

    def add_message(self, message: Message) -> Message:
        """Take in a new message's labels, and give it back with all the others."""
        if not (self.shown or self.arrived or message.labels):
            return message
        self.shown = self.shown.union(message.labels, self.arrived if message.role == "tool" else ())
        for call in message.tool_calls:
            self._seen_by[call.id] = self.shown
        return labelled(message, self.shown)

    def add_messages(self, messages: list[Message]) -> list[Message]:
        return list(map(self.add_message, messages)) if any(message.labels for message in messages) else messages
