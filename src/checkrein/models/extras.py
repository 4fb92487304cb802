"""`extra_body` and `extra_headers`: what they may not hold, and how they join a request."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from .._base.credentials import header_secrets, sounds_secret
from .._base.options import HEADER_NAME

# Names are compared without case or underscores, since Gemini takes each field in two spellings.
_RESERVED = (
    (r"max\w*tokens|maxlength|n(um)?predict", "Use max_tokens"),
    (r"n|ncmpl|bestof|candidatecount|numreturnsequences", "A request has one reply"),
    (r"models?|route|preset|fallbacks|routingconfig|modelselectionconfig", "Use model and fallbacks"),
    (r"tools|functions|mcpservers", "Put the tool in `tools`, as Hosted({...}) if the provider runs it"),
    (r"toolchoice|functioncall|functioncallingconfig", "Use tool_choice"),
    (r"maxtoolcalls", "Use WebSearch(max_uses=...)"),
    (r"system|systeminstruction|instructions", "Use system"),
    (
        r"messages|input|contents|prompt|previousresponseid|conversation|continuationtoken",
        "The run keeps the conversation itself",
    ),
    (r"stream|streamoptions|background", "Every reply is read as a stream, with its usage"),
)
_GROUPS = ("generationConfig", "toolConfig", "options", "extra_body")
"""Objects whose fields a server reads as settings of the request."""
_SHARED_OBJECTS = ("generationConfig", "toolConfig", "text", "output_config")
"""Objects that hold fields of our own, which any other kind of value would wipe out."""
_SETTING_OF = {
    "temperature": "temperature",
    "stop": "stop_sequences",
    "stopsequences": "stop_sequences",
    "topp": "top_p",
    "seed": "seed",
    "randomseed": "seed",
    "paralleltoolcalls": "parallel_tool_calls",
    "reasoningeffort": "reasoning_effort",
    "effort": "reasoning_effort",
    "thinkinglevel": "reasoning_effort",
    "thinking": "extended_thinking",
    "thinkingbudget": "thinking_budget",
    "budgettokens": "thinking_budget",
    "responseformat": "output_mode",
    "responseschema": "output_mode",
    "responsejsonschema": "output_mode",
    "responsemimetype": "output_mode",
    "format": "output_mode",
}
_NESTED_SETTINGS = (*_GROUPS, *_SHARED_OBJECTS, "reasoning", "thinking", "thinkingConfig")
# Fields that change what a request costs, each with the values that cost no more than the listed price.
_PRICED: dict[str, tuple[Any, ...]] = {
    "servicetier": ("auto", "default", "flex", "standard", "standard_only", "on_demand"),
    "speed": ("standard",),
    "inferencegeo": ("global",),
    "mode": ("standard", "implicit", "explicit"),
    "ttl": ("5m", "30m"),
    "modalities": (["text"],),
    "responsemodalities": (["TEXT"],),
    "enablesearch": (False,),
    **dict.fromkeys(("websearchoptions", "searchparameters", "plugins", "container", "cachedcontent"), ()),
    **dict.fromkeys(("prediction", "audio", "image", "contextmanagement"), ()),
    **dict.fromkeys(("order", "only", "sort"), ()),  # OpenRouter's providers each have a price of their own.
}
_NESTED_PRICES = (*_GROUPS, "reasoning", "cache_control", "prompt_cache_options", "provider")
_ANSWER_FORMAT = re.compile(
    r"guided\w*|structuredoutputs|grammar|jsonschema|(response)?format|response(json)?schema|responsemimetype|stop\w*"
    r"|logitbias|prediction|toolchoice|toolconfig"
)
_OWN_HEADERS = {"host", "connection", "content-type", "content-length", "content-encoding", "transfer-encoding"}


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _fields(body: Mapping[str, Any], groups: tuple[str, ...], path: str = "") -> Iterator[tuple[str, str, Any]]:
    """The path, plain name and value of each field, at the top and inside these objects."""
    for name, value in body.items():
        yield path + name, _plain(name), value
        if isinstance(value, dict) and _plain(name) in map(_plain, groups):
            yield from _fields(value, groups, f"{path}{name}.")


def check_body(body: dict[str, Any]) -> dict[str, Any]:
    """Refuse the fields that the limits, the record or the executor depend on."""
    for path, name, _ in _fields(body, _GROUPS):
        for pattern, fix in _RESERVED:
            if re.fullmatch(pattern, name):
                raise ValueError(f"cannot set {path!r}. {fix}")
    for ours in _SHARED_OBJECTS:
        for name, value in body.items():
            if _plain(name) == _plain(ours) and not (name == ours and isinstance(value, dict)):
                raise ValueError(f"{name!r} would replace fields that the run needs. Write {ours!r}, with an object")
    return body


def settings_in(body: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """The path of each field that a setting sends too, and the name of that setting."""
    return ((path, _SETTING_OF[name]) for path, name, _ in _fields(body, _NESTED_SETTINGS) if name in _SETTING_OF)


def dearer_field(body: Mapping[str, Any]) -> str | None:
    """The path of a field that can make a request cost more than the price of its tokens."""
    for path, name, value in _fields(body, _NESTED_PRICES):
        if name in _PRICED and value is not None and value not in _PRICED[name]:
            return path
    return None


def merged(body: Mapping[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
    """Objects are merged field by field, and lists are joined, so nothing else in them is lost."""
    result = dict(body)
    for name, value in extra.items():
        match result.get(name), value:
            case dict() as ours, dict():
                result[name] = merged(ours, value)
            case list() as ours, list():
                result[name] = ours + [item for item in value if item not in ours]
            case _:
                result[name] = value
    return result


def check_headers(headers: dict[str, str]) -> dict[str, str]:
    """The headers with their names in lower case, in which form they replace ours."""
    for name, value in headers.items():
        if not HEADER_NAME.fullmatch(name):
            raise ValueError("has a name that no header can have. Write it as {'X-Name': 'value'}")
        if not (value.isascii() and value.strip().isprintable()):
            raise ValueError(f"{name} has a line break or another character that a header cannot hold")
        if name.lower() in (*_OWN_HEADERS, "accept-encoding"):
            raise ValueError(f"cannot set {name}, which the connection sets itself")
    return {name.lower(): value.strip() for name, value in headers.items()}


def secrets_in(data: Any) -> Iterator[str]:
    """The credentials in JSON, such as the token in the definition of a hosted MCP server."""
    for name, value in data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else ():
        if not isinstance(value, str):
            yield from secrets_in(value)
        elif sounds_secret(str(name)) or "://" in value:
            yield from header_secrets({str(name): value})


def without_answer_format(body: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """For a judge or a summary: fields such as those on privacy still hold, but not those that shape the answer."""
    kept = {
        name: without_answer_format(value) if name in _SHARED_OBJECTS and isinstance(value, dict) else value
        for name, value in (body or {}).items()
        if not _ANSWER_FORMAT.fullmatch(_plain(name))
    }
    return {name: value for name, value in kept.items() if value is not None or name not in _SHARED_OBJECTS} or None
