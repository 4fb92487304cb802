"""Makes text from models and servers safe to show on a terminal."""

import json
import re
from typing import Any

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_INVISIBLE = re.compile(r"[\x7f-\x9f\u200b-\u200f\u2028-\u202e\u2060-\u2069\ufeff\U000e0000-\U000e007f]")


def inert(text: str) -> str:
    """The text with its control characters spelt out, so that none can move the cursor or set the clipboard."""
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text.replace("\r\n", "\n"))


def inert_json(text: str) -> str:
    """The same JSON, with characters that would act or hide written as escapes."""
    return _INVISIBLE.sub(lambda found: json.dumps(found[0])[1:-1].replace("\x7f", "\\u007f"), text)


def shown_arguments(arguments: dict[str, Any]) -> str:
    return inert_json(json.dumps(arguments, ensure_ascii=False))
