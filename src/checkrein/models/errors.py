"""Reads any provider's error, from an HTTP reply or from inside a stream, and says what may be done about it."""

import contextlib
import re
from collections.abc import Mapping
from typing import Any

import msgspec

from .._base.errors import FailureKind, ProviderError
from .._base.text import start_of
from ..preflight.retry_after import retry_after

_LONGEST_MESSAGE = 2000
# Money or a daily quota is used up, which no wait within a run will clear.
_EXHAUSTED = (
    "insufficient.(quota|credits|balance)|billing_hard_limit|credit.balance|spend(ing)?.limit|usage_limit"
    "|api usage limit|quotaid=[a-z]*perday|free-models-per-day"
)
# One request is larger than a whole minute's allowance, so only a smaller one can pass.
_TOO_LARGE = "request.too.large"
# Searched in order, in the error's labels and message together. The first kind quotes what the model wrote.
_KINDS: tuple[tuple[FailureKind, str], ...] = (
    ("malformed_call", "tool_use_failed|output_parse_failed|(error parsing|failed to parse) tool.call"),
    ("permanent", _EXHAUSTED),
    # Groq mentions the context window when the output cap alone is too high, which no shorter prompt will cure.
    ("permanent", r"max_(completion_)?tokens\W{1,2}must be less than or equal to"),
    (
        "stale_thinking",
        "bound to a different conversation|invalid .?signature.? in .?thinking|invalid_encrypted_content"
        "|(corrupted|invalid) thought.?signature|thought.?signature is not valid",
    ),
    (
        "overflow",
        r"context.{0,2}(length|window|size|limit)|(prompt|input) (is )?too long"
        r"|(prompt|input)( length)? exceeds (the )?max|range of input length|`inputs` (tokens \+|must have less than)"
        r"|maximum prompt length|token count.* exceeds|reduce the length of the (messages|prompt)"
        rf"|maximum model length|input tokens exceed|exceeded model token limit|{_TOO_LARGE}",
    ),
    (
        "media",
        r"\bimages?\b|image_url|\bvision\b|multi-?modal|content.{0,3} must be a string|\bmime|\bpdf\b"
        r"|(unable to|while|failed to) download|cannot fetch content|file.?ur[il]|robots\.txt",
    ),
)
_PERMANENT_IN_STREAM = "invalid|authenticat|permission|not_found|validation|policy|access.?denied"


def http_failure(status: int | None, headers: Mapping[str, str], body: bytes) -> ProviderError:
    try:
        payload = msgspec.json.decode(body)  # Whatever the content type says: several providers mislabel errors.
    except ValueError, RecursionError:
        payload = body.decode(errors="replace")
    if status and 300 <= status < 400 and (location := headers.get("location")):
        # The credentials and query of a URL can be secrets.
        target = start_of(re.sub(r"(?<=//)[^/]*@|[?#].*", "", location), _LONGEST_MESSAGE)
        words = f"HTTP {status}: The server redirects to {target}, and no redirect is followed. Check base_url."
        return ProviderError(words, status=status)
    error = read_failure(payload, status)
    if (asked := retry_after(headers)) is not None:
        error.retry_after = asked
    if error.kind in ("transient", "permanent") and (advice := headers.get("x-should-retry")) in ("true", "false"):
        error.kind = "transient" if advice == "true" else "permanent"
    return error


def read_failure(payload: Any, status: int | None = None) -> ProviderError:
    """The error in a JSON body or, without a status, in a frame."""
    fields, message = _fields_and_message(payload)
    labels = _labels(fields)
    if isinstance(metadata := fields.get("metadata"), dict) and (raw := metadata.get("raw")):
        # OpenRouter's own message says only that the provider behind it failed.
        with contextlib.suppress(TypeError, ValueError, RecursionError):
            raw = msgspec.json.decode(raw)
        upstream, said = _fields_and_message(raw)
        message = f"{message.rstrip('.')}. {metadata.get('provider_name') or 'It'} said: {said}"
        labels += f" {_labels(upstream)}"
    if generated := fields.get("failed_generation"):
        message += f" The model wrote: {generated}"
    message = " ".join(start_of(message, _LONGEST_MESSAGE).split())
    if status is None:
        codes = (str(fields.get(name)) for name in ("status_code", "code"))
        status = next((int(code) for code in codes if re.fullmatch(r"[45]\d\d", code)), None)
    return ProviderError(
        f"HTTP {status}: {message}" if status else message,
        kind=_kind(status, labels, message.lower()),
        status=status,
        retry_after=_retry_info(fields.get("details")),
    )


def _fields_and_message(payload: Any) -> tuple[dict[str, Any], str]:
    if isinstance(payload, list) and payload:
        payload = payload[0]
    fields = payload if isinstance(payload, dict) else {"message": payload}
    if isinstance(fields.get("error"), dict):
        fields = fields["error"]
    return fields, str(fields.get("message") or fields.get("error") or fields.get("detail") or payload or "no details")


def _labels(fields: dict[str, Any]) -> str:
    """The error's code and type, and the codes that Anthropic and Google put in its details."""
    details = str(fields.get("details"))[: 4 * _LONGEST_MESSAGE]
    codes = [f"{name}={code}" for name, code in re.findall(r"'(error_code|quotaId)': '(\w+)", details)]
    return f"{fields.get('code')} {fields.get('type')} {' '.join(codes)}"[:_LONGEST_MESSAGE].lower()


def _kind(status: int | None, labels: str, message: str) -> FailureKind:
    if status in (401, 403):
        return "permanent"
    found = next((kind for kind, pattern in _KINDS if re.search(pattern, f"{labels} {message}")), None)
    if found == "media" and (status or 500) >= 500 and "support" not in message:
        found = None  # An overloaded vision model is not a model without vision.
    # A rate limit may well speak of images or context.
    if found and (status != 429 or found == "permanent" or re.search(_TOO_LARGE, message)):
        return found
    if status == 413:
        return "overflow"
    if status is None:
        return "permanent" if re.search(_PERMANENT_IN_STREAM, labels) else "transient"
    # 498 is Groq's status for a lack of capacity.
    return "transient" if status in (408, 409, 429, 498) or status >= 500 else "permanent"


def _retry_info(details: Any) -> float | None:
    """Google gives its delay in the body."""
    for detail in details if isinstance(details, list) else ():
        with contextlib.suppress(KeyError, TypeError, ValueError):
            return max(0, float(str(detail["retryDelay"]).removesuffix("s")))
    return None
