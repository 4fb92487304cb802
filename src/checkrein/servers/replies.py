"""Reading what MCP servers and A2A agents both send: files, links, and errors that they pass on."""

import re
from contextlib import suppress
from email.message import Message

from .._base.errors import SetupError
from ..types.messages import Media

UNKNOWN_TYPE = "application/octet-stream"
_TEXT = re.compile(
    r"text/.*|application/(x-)?(.*\+)?(json|ndjson|jsonl|xml|yaml|toml|csv|sql|javascript|graphql|sh)|message/rfc822"
)
_LOST_UPSTREAM = re.compile(
    r"-32001\b|timed[ _-]?out|(gateway|request|read|upstream)[ _-]?time-?out|deadline[ _-]?exceeded|bad gateway"
    r"|connection (was )?(reset|closed|lost)|econnreset|socket hang up",
    re.IGNORECASE,
)
# An argument can have such a name too, and an error about its value reports no timeout.
_AN_ARGUMENT = re.compile(
    r"\b(invalid|argument|parameter|property|field|option|value for) ['\"`]?\w+[_-]?time-?out"
    r"|\w+[ _-]?time-?out\w*['\"`]?:?\s+((input |value )?(must|should) be|is (required|invalid|not an? )|expected "
    r"|field required|(argument|parameter)\b)",
    re.IGNORECASE,
)
_SHOWN_AS_MEDIA = re.compile(r"(image|audio|video)/.*|application/pdf")
_UTF_16_MARKS = (b"\xff\xfe", b"\xfe\xff")
_NOT_IN_TEXT = re.compile(r"\A%PDF-|[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_LONGEST_ERROR = 500  # A longer text is a tool's output, such as a test log, which may mention anything.


def bare_type(mime_type: str | None) -> str:
    return (mime_type or "").partition(";")[0].strip().lower() or UNKNOWN_TYPE


def as_text(data: bytes, mime_type: str | None) -> str | None:
    """The text of a file, if its type says that it is text or else its bytes show it."""
    if not _TEXT.fullmatch(kind := bare_type(mime_type)):
        return None if _SHOWN_AS_MEDIA.fullmatch(kind) else _sniffed(data, kind)
    header = Message()
    header["content-type"] = " ".join(str(mime_type).split())
    charset = "utf-16" if data.startswith(_UTF_16_MARKS) else header.get_content_charset("utf-8")
    with suppress(LookupError, ValueError):
        return data.decode(charset, "replace").removeprefix("\ufeff")
    return data.decode("utf-8-sig", "replace")


def _sniffed(data: bytes, kind: str) -> str | None:
    """Servers label what they do not know as bytes, and Windows labels a CSV file, often not in UTF-8, as Excel's."""
    charsets = ["utf-16" if data.startswith(_UTF_16_MARKS) else "utf-8-sig"]
    for charset in [*charsets, "cp1252"] if kind == "application/vnd.ms-excel" else charsets:
        with suppress(ValueError):
            text = data.decode(charset)
            return text if text and not _NOT_IN_TEXT.search(text) else None
    return None


def type_of_link(url: str, mime_type: str | None) -> str:
    """The type that a link states, or else the one that its name shows."""
    with suppress(SetupError, ValueError):
        return bare_type(mime_type or Media.from_url(url).mime_type)
    return UNKNOWN_TYPE


def was_lost_upstream(error: str) -> bool:
    """Whether an error says that the server gave up waiting for something behind it, which may have done the work."""
    return len(error) <= _LONGEST_ERROR and bool(_LOST_UPSTREAM.search(_AN_ARGUMENT.sub("", error)))
