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
_LONGEST_ERROR = 500  # A longer text is a tool's output, such as a test log, which may mention anything.


def bare_type(mime_type: str | None) -> str:
    return (mime_type or "").partition(";")[0].strip().lower() or UNKNOWN_TYPE


def as_text(data: bytes, mime_type: str | None) -> str | None:
    """The text of a file, if its type is one that any model can read."""
    if not _TEXT.fullmatch(bare_type(mime_type)):
        return None
    header = Message()
    header["content-type"] = " ".join(str(mime_type).split())
    charset = "utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else header.get_content_charset("utf-8")
    with suppress(LookupError, ValueError):
        return data.decode(charset, "replace").removeprefix("\ufeff")
    return data.decode("utf-8-sig", "replace")


def type_of_link(url: str, mime_type: str | None) -> str:
    """The type that a link states, or else the one that its name shows."""
    with suppress(SetupError, ValueError):
        return bare_type(mime_type or Media.from_url(url).mime_type)
    return UNKNOWN_TYPE


def was_lost_upstream(error: str) -> bool:
    """Whether an error says that the server gave up waiting for something behind it, which may have done the work."""
    return len(error) <= _LONGEST_ERROR and bool(_LOST_UPSTREAM.search(error))
