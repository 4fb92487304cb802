"""Tells credentials from ordinary settings, in headers, variables, URLs and command lines.

Redaction rewrites whatever is taken for a credential, so ids, names and versions must not be.
"""

import base64
import itertools
import os
import re
from collections.abc import Mapping, Sequence
from urllib.parse import unquote, unquote_plus, urlsplit

# These words always mean a credential.
_SECRET_WORDS = re.compile(
    r"\b(\w*(token|secret|passw(or)?d|apikey)s?|pass(phrase|code)?|ps?wd|ps?w$|pat|jwt|bearer|authorization"
    r"|(api|access|secret|private|master|encryption|signing|license|subscription|auth) ?keys?)\b"
)
# These have other meanings too, as in PRIMARY_KEY, AUTH_SERVER and EMAIL_SIGNATURE, so the value decides.
_AMBIGUOUS_WORD = re.compile(r"keys?|credentials?|creds|auth|sig(nature)?|cookie")
# Digits are no part of a name's words, so `s` is S3.
_SELDOM_SECRET = re.compile(r"\b(primary|secondary|unique|s|blob|file|redis|group|lookup) keys?$|\bsig(nature)?$")
_SURELY_SECRET = re.compile(r"(?i)(token|secret|pass\w*|ps?wd?|api.?key|authorization)$")
# What is named as one of these is a name or an id, however random it looks.
_RESOURCE = re.compile(
    r"(folder|drive|(spread)?sheet|doc(ument)?|page|calendar|channel|board|bucket|project|workspace|org(ani[sz]ation)?"
    r"|account|tenant|team|zone|app|database|table|column|field|index|server|vault|store|ring|commit|revision)s?"
)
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
_HEX_KEY = re.compile(r"(?:[A-Za-z]{1,12}[-_]){0,2}[0-9a-fA-F]{32,}")
_WORD = re.compile(r"[^\W\d_][^\W\dA-Z_]*([A-Z][a-z]{2,})*\d{0,4}|[A-Z]+\d{0,4}|\d{0,8}")
_LOCATION = re.compile(r"[a-z][\w+]*://\S+|\S*/[^/]*\.[a-z]\w{1,7}")
# A user and a password: in a URL anywhere in the text, in Go's and others' DSNs without a scheme, and in Oracle's.
_LOGINS = (
    re.compile(r"""://([^\s:/?#"'\[]*):(?!\d+[/?#,;])((?:(?!://)[^\s"'@])+(?:@[^\s"'@/?#,;]*)*)@"""),
    re.compile(r"^([\w.-]+):(?!//)(\S+)@(?:\w*\(|/|[\w.-]+:\d+(?:/|$))"),
    re.compile(r"\boracle:\w+:(\w+)/([^\s@]+)@"),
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
    is_named = _SECRET_WORDS.search(" ".join(words)) or any(map(_AMBIGUOUS_WORD.fullmatch, words))
    return bool(is_named) and not _names_something_else(words)


def _is_random(text: str) -> bool:
    """Whether capitals, small letters and digits are mixed as in a generated key. A UUID or a hash is an id."""
    if not re.fullmatch(r"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)[\w+/=-]{24,}", text, re.ASCII):
        return False
    return len(re.findall("[a-z]+|[A-Z]+|[0-9]+", text)) > 0.45 * len(text)


def _is_readable(value: str) -> bool:
    """Whether it is prose, a name that is made of words, an address or a file's path."""
    if _LOCATION.fullmatch(value):
        return True
    pieces = re.split(r"[\W_]" if re.search(r"\s", value) else "[-_./,]", value)
    return all(len(piece) <= 20 and _WORD.fullmatch(piece) for piece in pieces)


def _is_credential(name: str, value: str) -> bool:
    if os.path.exists(value):  # A path says where a secret is, and tools return paths that the model has to use.
        return False
    if _KNOWN_KEY.fullmatch(value):
        return True
    if not (words := _words(name)) or _names_something_else(words):
        return False
    names_resource = bool(_RESOURCE.fullmatch(words[-1]))
    if not sounds_secret(name):
        return not names_resource and _is_random(value)
    if _SURELY_SECRET.search(name) or _is_random(value):
        return True
    if re.fullmatch("[A-Za-z ]{1,12}", value):
        return False
    if _SECRET_WORDS.search(phrase := " ".join(words)):
        return not (names_resource and _is_readable(value))
    if names_resource:
        return bool(_HEX_KEY.fullmatch(value))
    if _AMBIGUOUS_WORD.fullmatch(words[-1]) and not _SELDOM_SECRET.search(phrase):
        # SHOP_KEY may hold a key that a person made up, such as open-sesame or my_test_key.
        is_a_name = re.fullmatch(r"[\w.,/-]*[_.,/][\w.,/-]*", value) or _LOCATION.fullmatch(value)
        return not is_a_name or sounds_secret(value) or not _is_readable(value)
    return not _is_readable(value)


def _passwords(text: str) -> list[str]:
    logins = [login for form in _LOGINS for login in form.findall(text)]
    # In airflow:airflow, the password is also a name.
    return [it for user, password in logins if password != user for it in (password, unquote(password))]


def path_secrets(url: str) -> list[str]:
    """The keys in the path of a URL, where webhooks and hosted MCP servers may have one."""
    steps = re.split("[?#]", url)[0].split("/")[2:]
    return [
        step
        for before, step in itertools.pairwise(steps)
        if _KNOWN_KEY.fullmatch(step)
        or (sounds_secret(before) and not _is_readable(step))
        or _is_random(step)
        or (_HEX_KEY.fullmatch(step) and not _RESOURCE.fullmatch(before))
    ]


def url_secrets(url: str) -> list[str]:
    """The credentials in a URL or a database's DSN. Any other text has none."""
    found = _passwords(url)
    try:
        parts = urlsplit(url)
    except ValueError:
        return found
    for name, _, written in (pair.partition("=") for pair in parts.query.split("&")):
        if written and (sounds_secret(name) or _is_credential(name, unquote(written))):
            found += [written, unquote(written), unquote_plus(written)]
    user, password = parts.username or "", parts.password or ""
    if password not in ("", user):
        found += [password, unquote(password)]
    if user and parts.scheme.startswith("http"):
        as_sent = base64.b64encode(unquote(f"{user}:{password}").encode(errors="replace")).decode()
        found += [as_sent] if password else [user, unquote(user)]  # A user with no password is a token.
    if parts.netloc and re.search("hook|mcp", url):
        found += path_secrets(url)
    return [*dict.fromkeys(found)]


def _secrets_in(name: str, value: str) -> list[str]:
    """The value itself if it is a credential, and those inside it, as in a URL, a connection string or JSON."""
    found = [*url_secrets(value), *_SCHEME.findall(value)]
    bare = re.sub(r"^(Bearer|Basic|Token|Bot|SSWS|Api-?Key|Key) +", "", value, flags=re.IGNORECASE)
    if _is_credential(name, bare) or (bare != value and " " not in bare and sounds_secret(name)):
        found.append(bare)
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
