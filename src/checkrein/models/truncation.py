"""Notices that a server has cut the prompt to fit its context and said nothing, as Ollama does.

Ollama's Chat Completions can neither turn that off nor report it. It does report how many tokens it read, and that
is compared with the fewest that the prompt can come to.
"""

import re

import msgspec

from .._base.errors import ProviderError
from ..types.messages import Message
from .base import Request

# Tokenisers split text at least here: between words, every three digits, and every few characters of CJK.
_PIECE = re.compile(r"[\u3040-\u9fff\uac00-\ud7af]{1,3}|[^\w\s]?[^\W\d\u3040-\u9fff\uac00-\ud7af]{1,16}")
# Numbers take far more tokens for their size than words do, and the marks between two numbers are a token too.
_NUMERIC_PIECE = re.compile(r"\d{1,3}|(?<=\d)[^\w ]++(?= ?\d)")
_DIGIT_OR_MARK = re.compile(r"\d|(?<=\d)[^\w ]++(?= ?\d)")  # Qwen, Gemma and Mistral give each digit a token.
_USUAL_BYTES = 4  # Of one token of prose.
_MARGIN = 0.9
_TOO_SHORT_TO_CUT = 1024
# A message that is too long by itself is cut to the context or, by later versions, to two more than half of it.
_LENGTHS_OF_A_CUT = {2**power + extra for power in range(10, 19) for extra in (0, 2)}
_NO_REQUEST = (), (None, 0)


def refuse_truncated(request: Request, tokens_read: int) -> None:
    """Raise an overflow if `tokens_read` is too few for the whole of this request."""
    tools = [[tool.name, tool.description, tool.schema] for tool in request.tools]
    preamble = msgspec.json.encode([request.system, tools])
    fewest = request.fold(_fewest_tokens, int, lambda total, said: total + _fewest_tokens(_shown(said)))
    # Llama's and Mistral's templates show the tools and the system prompt only while a user's message is last.
    if request.messages[-1].role == "user":
        fewest += _fewest_tokens("\n".join([request.system or "", *(tool.description for tool in request.tools)]))
    fewest = max(fewest, _fewest_since_last(request, preamble))
    if tokens_read in _LENGTHS_OF_A_CUT:  # So exact a length is seldom chance, and a rougher estimate will do.
        rest, numeric = _DIGIT_OR_MARK.subn("", "\n".join(map(_shown, request.messages)))
        fewest = max(fewest, int(_MARGIN * (numeric + (len(preamble) + len(rest.encode())) / _USUAL_BYTES)))
    if tokens_read < fewest and fewest > _TOO_SHORT_TO_CUT and not _is_placeholder(request, tokens_read):
        raise ProviderError(
            f"The server cut the prompt to fit its context: it read {tokens_read:,} tokens of {fewest:,} or more. "
            "Start Ollama with a larger OLLAMA_CONTEXT_LENGTH, such as 32768.",
            kind="overflow",
        )
    request.memo[refuse_truncated] = request.messages, (preamble, tokens_read)


def _is_placeholder(request: Request, tokens_read: int) -> bool:
    """A proxy may make its counts up: they never change, or are too few for the last message, which is always read."""
    _, (_, tokens_then) = request.memo.get(refuse_truncated, _NO_REQUEST)
    last = request.messages[-1]
    fewest = _fewest_tokens(last.tool_results[-1].text if last.tool_results else last.text)
    return tokens_read < _TOO_SHORT_TO_CUT and (tokens_read == tokens_then or tokens_read < fewest)


def _fewest_since_last(request: Request, preamble: bytes) -> int:
    """The count of the last request is exact, so it shows a smaller loss than an estimate of the whole can."""
    seen, (preamble_then, tokens) = request.memo.get(refuse_truncated, _NO_REQUEST)
    if preamble != preamble_then or request.messages[: len(seen)] != seen:
        return 0
    added = request.messages[len(seen) :]
    if any(message.role == "user" for message in added):  # Templates leave out the reasoning of earlier turns.
        tokens -= sum(len(message.thinking.encode()) for message in seen)
    if seen[-1].role == "user" and request.messages[-1].role != "user":
        tokens -= len(preamble)
    return int(tokens) + sum(_fewest_tokens(_shown(message)) for message in added)


def _shown(message: Message) -> str:
    """Some templates show a message's calls in place of its text."""
    calls = message.tool_calls
    return msgspec.json.encode([call.arguments for call in calls]).decode() if calls else message.text


def _fewest_tokens(text: str) -> int:
    rest, numeric = _NUMERIC_PIECE.subn("", text)
    return int(_MARGIN * (numeric + min(_PIECE.subn("", rest)[1], len(rest.encode()) / _USUAL_BYTES)))
