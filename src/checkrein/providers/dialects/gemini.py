"""Google's `streamGenerateContent`."""

import base64
import re
from collections.abc import Callable
from functools import partial
from urllib.parse import quote

from msgspec.structs import replace

from ...errors import ProviderError
from ...messages import Media, Message, Text, Thinking, ToolCall, Usage
from ...settings import Settings
from ..model import Request, ToolSpec
from ..portable import CallIds, portable_name
from ..reply import Reply
from ..table import Provider
from .base import Dialect, Json, present, usage_of

_MALFORMED_CALL = ("MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL")
_BROKEN = ("MALFORMED_RESPONSE", "OTHER")
_CUT_OFF = ("MAX_TOKENS", "CONTINUATION", "TOO_MANY_TOOL_CALLS")
# Gemini 3 refuses an unsigned call. Google gives this value for calls that another model made.
_FOREIGN_SIGNATURE = base64.b64encode(b"skip_thought_signature_validator").decode()


class Gemini(Dialect):
    key_header = ("x-goog-api-key", "{}")

    def __init__(self, provider: Provider, model: str, settings: Settings) -> None:
        super().__init__(provider, model, settings)
        self.route = f"/models/{quote(model.removeprefix('models/'), safe='')}:streamGenerateContent?alt=sse"
        self._before_3 = bool(re.search(r"gemini-[12]\.", model))
        self._config = present(temperature=settings.temperature, stopSequences=list(settings.stop_sequences))
        if settings.thinking_tokens:
            thinking = self._config["thinkingConfig"] = {"includeThoughts": True}
            if self._before_3:
                thinking |= present(thinkingBudget=settings.thinking_tokens)
            elif settings.thinking_budget:
                thinking |= present(thinkingLevel=settings.effort.upper())
        elif settings.extended_thinking is False and "2.5-flash" in model:  # Later models cannot stop thinking.
            self._config["thinkingConfig"] = {"thinkingBudget": 0}

    def declare(self, tool: ToolSpec, schema: Json) -> Json:
        return {"name": tool.name, "description": tool.description, "parametersJsonSchema": schema}

    def encode(self, request: Request, tools: list[Json]) -> Json:
        ids = CallIds()
        contents: list[Json] = []
        for message in request.messages:
            if message.role == "user":
                parts = [_part(part) for part in self.user_parts(message)]
                contents.append({"role": "user", "parts": parts})
            elif message.role == "tool":
                contents += self._results(message, request, ids)
            elif message.text or message.tool_calls:
                contents.append({"role": "model", "parts": self._model_parts(message, ids)})
        mode = {"required": "ANY", "none": "NONE"}.get(request.tool_choice)
        return present(
            systemInstruction={"parts": [{"text": request.system}]} if request.system else None,
            contents=contents,
            tools=[{"functionDeclarations": tools}] if tools else None,
            toolConfig={"functionCallingConfig": {"mode": mode}} if tools and mode else None,
            generationConfig=self._config | present(maxOutputTokens=request.max_tokens),
        )

    def _model_parts(self, message: Message, ids: CallIds) -> list[Json]:
        own = self.owns(message)
        parts: list[Json] = []
        for part in message.content:
            signed = (getattr(part, "opaque", None) if own else None) or {}
            if isinstance(part, ToolCall):
                call = {"id": ids.of_call(part, own=own), "name": portable_name(part.name), "args": part.arguments}
                parts.append({"functionCall": call, **signed})
            elif isinstance(part, Text) and (part.text or signed):
                parts.append({"text": part.text, **signed})
            elif isinstance(part, Thinking) and signed:
                parts.append({"text": part.text, "thought": True, **signed})
        first_call = next((part for part in parts if "functionCall" in part), None)
        if first_call and not (own and self._before_3):
            first_call.setdefault("thoughtSignature", _FOREIGN_SIGNATURE)
        return parts

    def _results(self, message: Message, request: Request, ids: CallIds) -> list[Json]:
        parts: list[Json] = []
        attached: list[Text | Media] = []
        for result in message.tool_results:
            text, media = self.result_parts(result, request)
            # Only images, and only from Gemini 3 on, may sit inside a result.
            inside = [one for one in media if not self._before_3 and one.data and one.mime_type.startswith("image/")]
            if outside := [one for one in media if one not in inside]:
                attached += [Text(f"Media returned by the tool {result.name}:"), *outside]
            response = present(
                id=ids.of_result(result),
                name=portable_name(result.name),
                response={"output" if result.outcome == "ok" else "error": text},
                parts=[_part(one) for one in inside],
            )
            parts.append({"functionResponse": response})
        return [{"role": "user", "parts": each} for each in (parts, [_part(one) for one in attached]) if each]

    def decoder(self, reply: Reply) -> Callable[[Json], None]:
        return partial(_read_frame, reply)


def _part(part: Text | Media) -> Json:
    if isinstance(part, Text):
        return {"text": part.text}
    if part.url:
        return {"fileData": {"mimeType": part.mime_type, "fileUri": part.url}}
    return {"inlineData": {"mimeType": part.mime_type, "data": base64.b64encode(part.data).decode()}}


def _read_frame(reply: Reply, frame: Json) -> None:
    if candidates := frame.get("candidates"):
        for part in (candidates[0].get("content") or {}).get("parts") or ():
            _read_part(reply, part)
        if reason := candidates[0].get("finishReason"):
            _finish(reply, reason, candidates[0].get("finishMessage", ""))
    elif (frame.get("promptFeedback") or {}).get("blockReason"):
        reply.finish = "refusal"
    if (usage := frame.get("usageMetadata")) and "promptTokenCount" in usage:
        reply.report(_usage(usage), final=reply.finish is not None)


def _usage(usage: Json) -> Usage:
    def tokens(details: str, modality: str) -> int:
        return sum(int(row.get("tokenCount", 0)) for row in usage.get(details) or () if row.get("modality") == modality)

    output = usage.get("candidatesTokenCount", 0) + usage.get("thoughtsTokenCount", 0)
    counted = usage_of(usage["promptTokenCount"], output, usage.get("cachedContentTokenCount"))
    fresh_audio = max(0, tokens("promptTokensDetails", "AUDIO") - tokens("cacheTokensDetails", "AUDIO"))
    return replace(
        counted,
        audio_input_tokens=min(fresh_audio, counted.input_tokens - counted.cached_input_tokens),
        image_output_tokens=min(tokens("candidatesTokensDetails", "IMAGE"), counted.output_tokens),
    )


def _read_part(reply: Reply, part: Json) -> None:
    signature = part.get("thoughtSignature")
    if call := part.get("functionCall"):
        draft = reply.open("call", call.get("id"), call.get("name"))
        reply.write_arguments(draft, call.get("args") or {})
    elif inline := part.get("inlineData"):
        reply.media.append(Media(base64.b64decode(inline["data"]), inline["mimeType"]))
        return
    else:
        # A signature belongs to the part that carried it, so that part is not merged with its neighbours.
        start = reply.open if signature else reply.current
        draft = start("thinking" if part.get("thought") else "text")
        reply.write(draft, part.get("text") or "")
    if signature:
        draft.opaque["thoughtSignature"] = signature
        draft.sealed = True


def _finish(reply: Reply, reason: str, detail: str) -> None:
    said = f"Gemini stopped with {reason}. {detail}".strip()
    if reason in _MALFORMED_CALL:
        raise ProviderError(said, kind="malformed_call")
    if reason in _BROKEN:
        raise ProviderError(said, kind="transient")
    if reason == "MISSING_THOUGHT_SIGNATURE":
        raise ProviderError(said)
    if reason != "FINISH_REASON_UNSPECIFIED":
        # Every other reason, including any added later, is one of Google's many kinds of block.
        reply.finish = "stop" if reason == "STOP" else "length" if reason in _CUT_OFF else "refusal"
