"""What a stream's reader is shown of a reply while it arrives."""

from collections.abc import Callable

from .._base.secrets import Secrets, StreamRedactor
from ..models.reply import Kind
from ..types.events import Event, TextDelta, ThinkingDelta


class Deltas:
    """Passes a reply's text to the listener as it arrives, less any secret."""

    def __init__(self, put: Callable[[Event], None], secrets: Secrets, *, hold_text: bool) -> None:
        self._held_kind = "text" if hold_text else None
        self._put = put
        self._redactor = StreamRedactor(secrets) if secrets.values else None
        self._kind: Kind = "text"

    def show(self, kind: Kind, piece: str) -> None:
        if kind == self._held_kind:
            return
        if self._redactor:
            if kind != self._kind:
                self.flush()
                self._kind = kind
            piece = self._redactor.feed(piece)
        if piece:
            self._put(TextDelta(piece) if kind == "text" else ThinkingDelta(piece))

    def flush(self) -> None:
        if self._redactor and (rest := self._redactor.flush()):
            self._put(TextDelta(rest) if self._kind == "text" else ThinkingDelta(rest))
