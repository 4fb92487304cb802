"""Keeps configured secrets out of events, errors and logs, and so out of all that is built from them."""

import json
import logging
import os
import re
import string
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar
from urllib.parse import parse_qsl, quote, quote_plus, unquote, urlsplit
from weakref import WeakValueDictionary

import msgspec

T = TypeVar("T")

MARK = "[redacted]"
SHORTEST_SECRET = 8  # Shorter values, like the placeholder key "ollama", would match ordinary words.
_TELLING_PREFIX = 4  # Streamed text is held back once it ends in this much of a secret.
_IN_KEYS = f"{string.ascii_letters}{string.digits}_.~+/=%-"
_LONGEST_KEY = 256
_SECRET_WORDS = re.compile(
    r"(api|access|secret|private)?(keys?|tokens?)|secrets?|(pg)?pass(word|wd|phrase)?|pat|credentials?"
    r"|auth(orization)?|sig(nature)?|cookie"
)
_SURELY_SECRET = re.compile(r"(?i)(token|secret|pass\w*|api.?key)$")  # Not --project-key or --auth-mode.
_ORDINARY_HEADERS = {"accept", "accept-language", "content-type", "user-agent"}
_SCHEME = re.compile(r"\b(?:Bearer|Basic) +([\w.~+/=-]+)", re.ASCII)


def sounds_secret(name: str) -> bool:
    """By whole words, so that GIT_AUTHOR_NAME does not."""
    return any(_SECRET_WORDS.fullmatch(word.lower()) for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name))


def is_plain_word(value: str) -> bool:
    """Such as "production": it turns up in prompts and results, and has to stay readable."""
    return bool(re.fullmatch("[A-Za-z ]{1,12}", value))


def url_secrets(url: str) -> list[str]:
    """The credentials in a URL. Any other text has none."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return []
    password = parts.password or (parts.username if parts.scheme.startswith("http") else "") or ""  # A lone token.
    return [password, unquote(password), *(value for name, value in parse_qsl(parts.query) if sounds_secret(name))]


def header_secrets(headers: Mapping[str, str]) -> list[str]:
    """The credentials among a request's headers."""
    values = [value for name, value in headers.items() if name.lower() not in _ORDINARY_HEADERS]
    return [*values, *(value.rpartition(" ")[2] for value in values)]  # The token of "Bearer TOKEN".


def env_secrets(env: Mapping[str, str]) -> list[str]:
    """The credentials among environment variables."""
    named = [value for name, value in env.items() if sounds_secret(name) and not os.path.exists(value)]
    return [*named, *command_secrets([*env.values()])]


def command_secrets(words: Sequence[str]) -> list[str]:
    """The credentials in a command line: `--token VALUE`, `TOKEN=VALUE`, `X-Key: VALUE`, `Bearer VALUE`, and URLs'."""
    found = [secret for word in words for secret in (*url_secrets(word), *_SCHEME.findall(word))]
    for word, following in zip(words, [*words[1:], ""], strict=False):
        named = re.fullmatch(r"(?:-[\w-]+=(?=\w+=))?([\w-]+)(?:=|: +)(?:Bearer +|Basic +)?(.*)", word)
        name, value = named.groups() if named else (word if word.startswith("-") else "", following)
        if sounds_secret(name) and (_SURELY_SECRET.search(name) or not is_plain_word(value)):
            found.append(value)
    # A path says where a secret is, and tools return paths that the model has to use.
    return [secret for secret in found if secret and not secret.startswith("-") and not os.path.exists(secret)]


def start_of(text: str, limit: int) -> str:
    """At most `limit` characters, not cut inside a word that could be a key: redaction knows only whole ones."""
    if len(text) <= limit:
        return text
    whole_words = text[:limit].rstrip(_IN_KEYS)
    return whole_words if limit - len(whole_words) < _LONGEST_KEY else text[:limit]


def well_formed(text: str) -> str:
    """The text without lone surrogates, which no JSON encoder or terminal takes."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _spellings(secret: str) -> set[str]:
    """As it is, and as JSON, a URL or a Python error would write it."""
    in_json = {json.dumps(secret, ensure_ascii=escaped)[1:-1] for escaped in (True, False)}
    in_url = {quote(secret), quote(secret, safe=""), quote_plus(secret)}
    return {secret, repr(secret)[1:-1], *in_url, *in_json, *(text.replace("/", "\\/") for text in in_json)}


class Secrets:
    """The secrets of one agent. More are learnt as keys are read and tokens refreshed."""

    def __init__(self, values: Iterable[str | None] = ()) -> None:
        self.values: tuple[str, ...] = ()
        self._in_json: tuple[bytes, ...] = ()
        self.add(*values)
        _in_use[id(self)] = self

    def add(self, *values: str | None) -> None:
        found = {well_formed(value) for value in values if value and len(value) >= SHORTEST_SECRET}
        if not found.issubset(self.values):
            found = {spelling for value in found for spelling in _spellings(value)}
            self.values = tuple(sorted(found.union(self.values), key=len, reverse=True))
            self._in_json = tuple(msgspec.json.encode(value)[1:-1] for value in self.values)

    def learn(self, *tokens: str | None) -> None:
        """Add tokens that were just issued, and that may soon be replaced."""
        self.add(*tokens)

    def redact(self, text: str) -> str:
        for secret in self.values:
            text = text.replace(secret, MARK)
        return text

    def scrub(self, data: T) -> T:
        """The data with every string in it redacted and well formed. Clean data is returned as it is."""
        try:
            encoded = msgspec.json.encode(data)
            if not any(secret in encoded for secret in self._in_json):
                return data
        except UnicodeEncodeError:
            pass
        return self._rebuild(data)  # type: ignore[no-any-return]

    def _rebuild(self, data: Any) -> Any:
        if isinstance(data, str):
            return self.redact(well_formed(data))
        if isinstance(data, msgspec.Struct):
            return type(data)(**{name: self._rebuild(getattr(data, name)) for name in data.__struct_fields__})
        if isinstance(data, dict):
            return {self._rebuild(key): self._rebuild(value) for key, value in data.items()}
        if isinstance(data, list | tuple):
            return type(data)(map(self._rebuild, data))
        return data


_in_use = WeakValueDictionary[int, Secrets]()


def _redact_record(record: logging.LogRecord) -> bool:
    trace = f"\n{logging.Formatter().formatException(record.exc_info)}" if record.exc_info else ""
    clean = text = record.getMessage() + trace
    for secrets in filter(None, [reference() for reference in _in_use.valuerefs()]):
        clean = secrets.redact(clean)
    if clean != text:
        record.msg, record.args, record.exc_info = clean, (), None
    return True


# httpx2 logs each URL, password and all, at INFO. The others log URLs, headers, tracebacks or whole messages.
for _name in (
    *("checkrein", "httpx2", "anthropic._base_client", "openai._base_client"),
    *("mcp.client.stdio", "mcp.client.streamable_http"),
):
    logging.getLogger(_name).addFilter(_redact_record)


class StreamRedactor:
    """Redacts text that arrives in pieces, where a secret can span several."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        starts = sorted({re.escape(secret[:_TELLING_PREFIX]) for secret in secrets.values})
        self._find_start = re.compile("|".join(starts) or "(?!)").search
        self._shown = ""
        self._held = ""

    def feed(self, piece: str) -> str:
        """What may be shown now."""
        window, skip = self._shown + self._held + piece, len(self._shown)
        if not self._find_start(window):
            self._shown = window[1 - _TELLING_PREFIX :]
            return piece
        clean = self._secrets.redact(window)
        while not clean.startswith(window[:skip]):  # A secret began in text that is already out.
            skip -= 1
        end = max(skip, self._unfinished_secret_at(clean))
        self._shown, self._held = clean[:end][1 - _TELLING_PREFIX :], clean[end:]
        return clean[skip:end]

    def flush(self) -> str:
        """What was held back, now that the text is over."""
        held, self._held, self._shown = self._held, "", ""
        return held

    def _unfinished_secret_at(self, text: str) -> int:
        found = self._find_start(text, max(0, len(text) - len(self._secrets.values[0])))  # The longest comes first.
        while found and not any(secret.startswith(text[found.start() :]) for secret in self._secrets.values):
            found = self._find_start(text, found.start() + 1)
        return found.start() if found else len(text)
