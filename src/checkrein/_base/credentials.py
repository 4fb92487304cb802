"""Tells credentials from ordinary settings, in headers, variables, URLs and command lines.

Redaction rewrites whatever is taken for a credential, so ids, names and versions must not be.
"""

import base64
import os
import re
from collections.abc import Mapping, Sequence
from urllib.parse import parse_qsl, unquote, urlsplit

_SECRET_WORD = re.compile(
    r"\w*(token|secret|passw(or)?d|apikey)s?|(access|secret|private)?keys?|pass(phrase)?|pwd|pat|jwt|bearer"
    r"|credentials?|auth(orization)?|sig(nature)?|cookie"
)
_SURELY_SECRET = re.compile(r"(?i)(token|secret|pass\w*|pwd|api.?key|authorization)$")
# A name that ends in one of these says something about a credential, as TOKEN_URL and X-Auth-User do.
_ABOUT_A_SECRET = re.compile(
    r"ids?|(user)?name|user|email|role|tenant|ur[il]|endpoint|host|domain|region|path|file|dir|type|mode|method|scheme"
    r"|provider|format|version|algorithm|header|prefix|scopes?|audience|issuer|ttl|expiry|limit|count|budget"
)
_OTHER_MEANING = re.compile(
    r"\b(project|space|issue|team|partition|sort|row|foreign|cache|routing|object|idempotency|public) keys?\b|\bmax "
)
_KNOWN_KEY = re.compile(
    r"([sr]k[-_]|gsk_|xai-|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|hf_|ntn_|AIza|AKIA|eyJ)(?=.*\d)[\w.~+/=-]{14,}",
    re.ASCII,
)
_SCHEME = re.compile(r"\b(?:Bearer|Basic) +([\w.~+/=-]{8,})", re.ASCII)
_PAIR = re.compile(r"""(?<![\w-])([\w-]+)["']?(?:=|: ?)["']?(?:Bearer |Basic )?([^\s"';&,]+)""")


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def _names_something_else(words: list[str]) -> bool:
    if words[-2:] == ["secret", "id"]:  # Vault calls a password that.
        return False
    return bool(words and _ABOUT_A_SECRET.fullmatch(words[-1])) or bool(_OTHER_MEANING.search(" ".join(words)))


def sounds_secret(name: str) -> bool:
    """Whether a header, variable or flag is named as a credential. It goes by whole words: GIT_AUTHOR_NAME is not."""
    words = _words(name)
    return any(map(_SECRET_WORD.fullmatch, words)) and not _names_something_else(words)


def _is_random(text: str) -> bool:
    """Whether capitals, small letters and digits are mixed as in a generated key. A UUID or a hash is an id."""
    if not re.fullmatch(r"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)[\w+/=-]{24,}", text, re.ASCII):
        return False
    return len(re.findall("[a-z]+|[A-Z]+|[0-9]+", text)) > 0.45 * len(text)


def _is_credential(name: str, value: str) -> bool:
    if os.path.exists(value):  # A path says where a secret is, and tools return paths that the model has to use.
        return False
    if sounds_secret(name):
        return bool(_SURELY_SECRET.search(name)) or not re.fullmatch("[A-Za-z ]{1,12}", value)
    is_named = bool(name) and not _names_something_else(_words(name))
    return bool(_KNOWN_KEY.fullmatch(value)) or (is_named and _is_random(value))


def url_secrets(url: str) -> list[str]:
    """The credentials in a URL. Any other text has none."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return []
    user, password = parts.username or "", parts.password or ""
    found = [value for name, value in parse_qsl(parts.query) if sounds_secret(name)]
    if user and password and parts.scheme.startswith("http"):
        found.append(base64.b64encode(unquote(f"{user}:{password}").encode()).decode())  # As it is sent.
    if password not in ("", user):  # In airflow:airflow, the password is also a name.
        found += [password, unquote(password)]
    elif user and not password and parts.scheme.startswith("http"):  # A lone token.
        found += [user, unquote(user)]
    if parts.netloc and re.search("hook|mcp", url):  # Webhooks and hosted MCP servers may have a key in their path.
        found += filter(_is_random, parts.path.split("/"))
    return found


def _secrets_in(name: str, value: str) -> list[str]:
    """The value itself if it is a credential, and those inside it, as in a URL, a connection string or JSON."""
    found = [*url_secrets(value), *_SCHEME.findall(value)]
    if _is_credential(name, value):
        found.append(re.sub("^(Bearer|Basic|Token|Bot|SSWS|Api-?Key|Key) +", "", value, flags=re.IGNORECASE))
    return found + [it for key, it in _PAIR.findall(value) if sounds_secret(key) and _is_credential(key, it)]


def env_secrets(env: Mapping[str, str]) -> list[str]:
    """The credentials among environment variables."""
    return [secret for name, value in env.items() for secret in _secrets_in(name, value.strip())]


def header_secrets(headers: Mapping[str, str]) -> list[str]:
    """The credentials among a request's headers."""
    found = env_secrets(headers)
    for name, value in headers.items():
        if name.lower().endswith("authorization"):
            found.append(value.rpartition(" ")[2])  # Whatever its scheme is.
        elif name.lower() == "cookie":
            found += [it for key, it in _PAIR.findall(value) if re.search("(?i)sess|sid", key)]
    return found


def command_secrets(words: Sequence[str]) -> list[str]:
    """The credentials in a command line: `--token VALUE`, `TOKEN=VALUE`, `X-Key: VALUE`, `Bearer VALUE`, and URLs'."""
    found = [secret for word in words for secret in url_secrets(word)]
    for before, word in zip(["", *words], words, strict=False):
        if named := re.fullmatch(r"(?:-[\w-]+=(?=\w+=))?([\w-]+)(?:=|: +)(.*)", word):
            found += _secrets_in(*named.groups())
        if not word.startswith("-"):
            found += _secrets_in(before if re.fullmatch(r"-[\w-]+", before) else "", word)
    return [*dict.fromkeys(filter(None, found))]
