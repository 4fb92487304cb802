"""The providers, and how each differs from the others on its wire dialect."""

import os
import re
from dataclasses import dataclass
from typing import Literal

from ..errors import SetupError, did_you_mean

IMAGES = "image/(png|jpeg|gif|webp)"
_GROK_REASONING = "grok-(?!.*non-reasoning)"


@dataclass(frozen=True, kw_only=True)
class Provider:
    name: str
    dialect: Literal["messages", "responses", "chat", "gemini"]
    aliases: tuple[str, ...] = ()
    key_variables: tuple[str, ...] = ()
    hosted: bool = True
    """A vendor's service: it needs a key, and auto-selection may choose it."""
    default_model: str | None = None
    base_url: str | None = None
    url_variable: str | None = None
    """The variable through which the vendor's SDK takes a base URL."""
    version_path: str = ""
    """What the vendor's SDK puts between the base URL and the route."""
    headers: tuple[tuple[str, str], ...] = ()
    takes_bearer_token: bool = False
    """As its SDK now sends the key. Other servers of its dialect may know only the older header."""
    header_variables: tuple[tuple[str, str], ...] = ()
    """Headers that the vendor's SDK fills in from the environment."""
    headers_variable: str | None = None
    """Where it finds more, as lines of `name: value`."""
    price_list: str | None = None
    media_types: str = IMAGES
    text_only_models: str = "(?!)"
    most_image_tokens: int = 20_000
    reasoning_models: str = "(?!)"
    """Models that think unasked, and so need room to, and may refuse a temperature."""
    uncapped_models: str = "(?!)"
    """Models whose reasoning is billed outside the output cap, so that only their context window bounds it."""
    media_in_results: bool = True
    """On Responses: whether a tool's media goes inside its result, or in a user message after it."""
    takes_cache_key: bool = False
    # The rest concerns Chat Completions alone.
    asks_for_usage: bool = True
    returns_reasoning: bool = True
    """Whether reasoning is sent back, in the field that it came in."""
    thinking_switch: bool = False
    """Thinking is on unless switched off, cannot go with forced tools, and must come back with every call."""
    only_effort: str | None = None


PROVIDERS = (
    Provider(
        name="anthropic",
        aliases=("claude",),
        dialect="messages",
        key_variables=("ANTHROPIC_API_KEY",),
        default_model="claude-sonnet-5-6",
        base_url="https://api.anthropic.com",
        url_variable="ANTHROPIC_BASE_URL",
        headers=(("anthropic-version", "2026-10-21"),),
        takes_bearer_token=True,
        headers_variable="ANTHROPIC_CUSTOM_HEADERS",
        price_list="anthropic",
        most_image_tokens=5000,  # It scales larger images down.
        reasoning_models=r"claude-[a-z]+-(4-[7-9]|[5-9])\b",
        media_types=f"{IMAGES}|application/pdf",
    ),
    Provider(
        name="openai",
        aliases=("gpt",),
        dialect="responses",
        key_variables=("OPENAI_API_KEY",),
        default_model="gpt-6.2-sol",
        base_url="https://api.openai.com/v1",
        url_variable="OPENAI_BASE_URL",
        header_variables=(("openai-organization", "OPENAI_ORG_ID"), ("openai-project", "OPENAI_PROJECT_ID")),
        headers_variable="OPENAI_CUSTOM_HEADERS",
        price_list="openai",
        reasoning_models=r"^(gpt-[5-9]|o\d)",
        uncapped_models=_GROK_REASONING,  # xAI's own guides reach it through OpenAI's SDK.
        media_types=f"{IMAGES}|application/pdf",
        takes_cache_key=True,
    ),
    Provider(
        name="mistral",
        dialect="chat",
        key_variables=("MISTRAL_API_KEY",),
        default_model="mistral-medium-latest",
        base_url="https://api.mistral.ai",
        version_path="/v1",
        price_list="mistral",
        reasoning_models="magistral",
        takes_cache_key=True,
        asks_for_usage=False,  # It sends usage unasked, and refuses fields that it does not know.
        only_effort="high",  # Its other level is "none".
    ),
    Provider(
        name="groq",
        dialect="chat",
        key_variables=("GROQ_API_KEY",),
        default_model="openai/gpt-oss-120b",
        base_url="https://api.groq.com",
        url_variable="GROQ_BASE_URL",
        version_path="/openai/v1",
        price_list="groq",
        reasoning_models="gpt-oss|qwen",
        text_only_models=r"gpt-oss|llama-3\.[13]",
        returns_reasoning=False,  # Follow-ups work without it, and are shorter.
    ),
    Provider(
        name="deepseek",
        aliases=("deep-seek",),
        dialect="chat",
        key_variables=("DEEPSEEK_API_KEY",),
        default_model="deepseek-flash",
        base_url="https://api.deepseek.com",
        price_list="deepseek",
        reasoning_models=".",
        text_only_models="deepseek-(chat|reasoner|v4-pro)",
        thinking_switch=True,
    ),
    Provider(
        name="gemini",
        aliases=("google",),
        dialect="gemini",
        key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        default_model="gemini-flash-latest",
        base_url="https://generativelanguage.googleapis.com",
        url_variable="GOOGLE_GEMINI_BASE_URL",
        version_path="/v1beta",
        price_list="google",
        reasoning_models=r"gemini-(?!1\.|2\.0)",
        media_types="image/(png|jpeg|webp|heic|heif)|audio/.+|video/.+|application/pdf",
    ),
    Provider(
        name="xai",
        aliases=("grok",),
        dialect="responses",
        key_variables=("XAI_API_KEY",),
        default_model="grok-4.7",
        base_url="https://api.x.ai/v1",
        price_list="x-ai",
        reasoning_models=".",
        uncapped_models="^(?!.*non-reasoning)",  # Its cap applies to the visible output alone.
        media_types="image/(png|jpeg)",
        media_in_results=False,
    ),
    Provider(
        name="ollama",
        dialect="chat",
        key_variables=("OLLAMA_API_KEY",),
        hosted=False,
        base_url="http://127.0.0.1:11434",
        url_variable="OLLAMA_HOST",
        version_path="/v1",
    ),
    Provider(name="openai-compatible", dialect="chat", hosted=False, uncapped_models=_GROK_REASONING),
)
_BY_NAME = {name: provider for provider in PROVIDERS for name in (provider.name, *provider.aliases)}


def canonical_provider(name: str) -> str:
    name = name.strip().lower()
    return _BY_NAME[name].name if name in _BY_NAME else name


def key_from_environment(provider: Provider) -> str | None:
    return next((key for name in provider.key_variables if (key := os.environ.get(name, "").strip())), None)


def first_with_key() -> Provider:
    hosted = [provider for provider in PROVIDERS if provider.hosted]
    for provider in hosted:
        if key_from_environment(provider):
            return provider
    variables = ", ".join(name for provider in hosted for name in provider.key_variables)
    raise SetupError(
        f"No model was named and no API key was found. Set one of {variables}; or name a model that needs no key: "
        "'ollama/MODEL', 'openai-compatible/MODEL' with a base_url, or 'mock'."
    )


def reasons_unasked(model: str) -> bool:
    provider, name = split_model(model)
    return bool(re.search(provider.reasoning_models, name))


def split_model(model: str) -> tuple[Provider, str]:
    """The provider and model of `provider/model`, or of `provider` alone."""
    provider_name, _, name = (part.strip() for part in model.partition("/"))
    provider = _BY_NAME.get(provider_name.lower())
    if provider is None:
        names = [*(provider.name for provider in PROVIDERS), "mock"]
        raise SetupError(
            f"Unknown provider {provider_name!r}.{did_you_mean(provider_name, [*_BY_NAME, 'mock'])} "
            f"Write the model as provider/model, with one of: {', '.join(names)}.",
            setting=("model",),
        )
    if not (name := name or provider.default_model or ""):
        raise SetupError(
            f"{provider.name} has no default model. Name one: '{provider.name}/MODEL'.", setting=("model",)
        )
    return provider, name
