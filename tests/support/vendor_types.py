"""Checks a request body against the request types of the vendor's own SDK."""

import collections.abc
import copy
import functools
import itertools
import types
import typing
from typing import get_type_hints

from typing_extensions import is_typeddict

from tests.support.wire import PROVIDERS, objects

# Fields that other vendors add to OpenAI's dialects, or that the API takes and the SDK's type leaves out.
EXTENSIONS = {"reasoning_content", "thinking", "temperature", "top_p"}
OWN_FIELDS = {"mistral": ["random_seed"], "openrouter": ["reasoning", "provider", "cache_control"]}


def check_request(provider, body):
    dialect, body = PROVIDERS[provider], copy.deepcopy(body)
    for item, name in itertools.product(objects(body), OWN_FIELDS.get(provider, ())):
        item.pop(name, None)
    if dialect == "gemini":
        return check_gemini(body)
    if dialect == "messages":
        from anthropic.types.message_create_params import MessageCreateParamsStreaming as Params
    elif dialect == "responses":
        from openai.types.responses.response_create_params import ResponseCreateParamsStreaming as Params
    else:
        from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming as Params
    assert fits(body, Params), body
    return None


def check_gemini(body):
    from google.genai import types as google

    assert body.keys() <= {"contents", "systemInstruction", "tools", "toolConfig", "generationConfig"}
    for part in objects(body):
        part.pop("thoughtSignature", None)  # some recordings hold placeholders that are not base64
    for content in [*body["contents"], body.get("systemInstruction", {})]:
        google.Content.model_validate(content)
    for tool in body.get("tools", ()):
        google.Tool.model_validate(tool)
    google.ToolConfig.model_validate(body.get("toolConfig", {}))
    google.GenerationConfig.model_validate(body["generationConfig"])


@functools.cache
def fields_of(typed_dict):
    hints = get_type_hints(typed_dict, include_extras=True)
    return get_type_hints(typed_dict), {
        name for name, hint in hints.items() if typing.get_origin(hint) is typing.Required
    }


def fits(value, hint):
    """The SDKs use lazy `Iterable`s and allow unknown keys, so pydantic would pass nearly anything."""
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, option) for option in args)
    if origin is typing.Literal:
        return value in args
    if is_typeddict(hint):
        fields, required = fields_of(hint)
        return (
            isinstance(value, dict)
            and required <= value.keys()
            and all(fits(item, fields[name]) if name in fields else name in EXTENSIONS for name, item in value.items())
        )
    if origin in (list, collections.abc.Iterable, collections.abc.Sequence):
        return isinstance(value, list) and all(fits(item, args[0]) for item in value)
    return isinstance(value, int | float if hint is float else origin or hint)
