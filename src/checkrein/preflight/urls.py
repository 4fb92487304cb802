"""Reading URLs without leaving room for two parsers to disagree."""

import re
from urllib.parse import urlsplit, urlunsplit

_PORTS = {"http": 80, "https": 443}


def origin_of(url: str) -> tuple[str, str, int] | None:
    """Scheme, host and port. None unless `url` is a well-formed http or https URL."""
    if re.search(r"[\s\\]", url) or not url.isprintable():
        return None
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        return None
    if parts.scheme not in _PORTS or not parts.hostname or port == 0:
        return None
    return parts.scheme, parts.hostname, port or _PORTS[parts.scheme]


def has_credentials(url: str) -> bool:
    return "@" in urlsplit(url).netloc


def without_secrets(url: str) -> str:
    parts = urlsplit(url)
    return urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, "", ""))
