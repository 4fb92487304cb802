"""A limit on the lines of a server's stdout. The SDK has none, and lets its caller choose only their encoding."""

import codecs
import encodings.utf_8
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from ...remote.http import LARGEST_REPLY

BOUNDED_UTF_8 = "checkrein_bounded_utf_8"
on_overflow: ContextVar[Callable[[str], None]] = ContextVar("on_overflow")


class _Decoder(encodings.utf_8.IncrementalDecoder):
    _line_bytes = 0

    def decode(self, input: Any, final: bool = False) -> str:
        if self._line_bytes > LARGEST_REPLY:
            return ""
        end = input.rfind(b"\n")
        self._line_bytes = len(input) - end - 1 + (self._line_bytes if end < 0 else 0)
        if self._line_bytes > LARGEST_REPLY:
            on_overflow.get()(f"a line of more than {LARGEST_REPLY >> 20} MiB")
        return super().decode(input, final)


_UTF_8 = codecs.lookup("utf-8")
codecs.register({BOUNDED_UTF_8: codecs.CodecInfo(_UTF_8.encode, _UTF_8.decode, incrementaldecoder=_Decoder)}.get)
