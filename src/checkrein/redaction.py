"""Keeps configured secrets out of events and errors, and so out of everything that is built from them."""

import os
import re
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar
from urllib.parse import parse_qsl, unquote, urlsplit

import msgspec

T = TypeVar("T")

MARK = "[redacted]"
SHORTEST_SECRET = 8  # Shorter values, like the placeholder key "ollama", would match ordinary words.
_TELLING_PREFIX = 4  # Streamed text is held back once it ends in this much of a secret.
_SECRET_WORDS = re.compile(
    r"(api|access|secret|private)?(keys?|tokens?)|secrets?|(pg)?pass(word|wd|phrase)?|pat|credentials?"
    r"|auth(orization)?|sig(nature)?|cookie"
)
_SCHEME = re.compile(r"\b(?:Bearer|Basic) +([\w.~+/=-]+)", re.ASCII)


def sounds_secret(name: str) -> bool:
    """By whole words, so that GIT_AUTHOR_NAME does not."""
    return any(_SECRET_WORDS.fullmatch(word.lower()) for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name))


def url_secrets(url: str) -> list[str]:
    """The credentials in a URL. Any other text has none."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return []
    password = parts.password or ""
    return [password, unquote(password), *(value for name, value in parse_qsl(parts.query) if sounds_secret(name))]


def command_secrets(words: Sequence[str]) -> list[str]:
    """The credentials in a command line: `--token VALUE`, `TOKEN=VALUE`, `X-Key: VALUE`, `Bearer VALUE`, and URLs'."""
    found = [secret for word in words for secret in (*url_secrets(word), *_SCHEME.findall(word))]
    for word, following in zip(words, [*words[1:], ""], strict=False):
        named = re.fullmatch(r"(?:-[\w-]+=(?=\w+=))?([\w-]+)(?:=|: +)(?:Bearer +|Basic +)?(.*)", word)
        if named and sounds_secret(named[1]):
            found.append(named[2])
        elif not named and word.startswith("-") and sounds_secret(word):
            found.append(following)
    # A path says where a secret is, and tools return paths that the model has to use.
    return [secret for secret in found if secret and not secret.startswith("-") and not os.path.exists(secret)]


def well_formed(text: str) -> str:
    """The text without lone surrogates, which no JSON encoder or terminal takes."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class Secrets:
    """The secrets of one agent. More are learnt as keys are read and tokens refreshed."""

    def __init__(self, values: Iterable[str | None] = ()) -> None:
        self.values: tuple[str, ...] = ()
        self._in_json: tuple[bytes, ...] = ()
        self.add(*values)

    def add(self, *values: str | None) -> None:
        found = {well_formed(value) for value in values if value and len(value) >= SHORTEST_SECRET}
        if not found.issubset(self.values):
            # A tool that returns JSON shows a secret with its quotes and backslashes escaped.
            found |= {msgspec.json.encode(value).decode()[1:-1] for value in found}
            self.values = tuple(sorted(found.union(self.values), key=len, reverse=True))
            self._in_json = tuple(msgspec.json.encode(value)[1:-1] for value in self.values)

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


class StreamRedactor:
    """Redacts text that arrives in pieces, where a secret can span several."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        starts = [re.escape(secret[:_TELLING_PREFIX]) for secret in secrets.values]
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
        found = self._find_start(text)
        while found and not any(secret.startswith(text[found.start() :]) for secret in self._secrets.values):
            found = self._find_start(text, found.start() + 1)
        return found.start() if found else len(text)
