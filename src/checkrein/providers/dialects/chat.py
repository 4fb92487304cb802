"""OpenAI's Chat Completions, as Mistral, Groq, DeepSeek, Ollama and many other servers speak it."""

import re
from collections.abc import Callable

from ...errors import ProviderError, SetupError
from ...messages import Media, Message, Text, Thinking
from ...settings import Settings
from ..failures import read_failure
from ..model import Request, ToolSpec
from ..portable import CallIds, portable_name
from ..reply import Draft, Reply, parse_arguments
from ..table import Provider
from .base import Dialect, Json, arguments_text, media_url, present, usage_of

# Servers pass on their vendors' own finish reasons, in any letter case.
_CUT_OFF = re.compile("length|max_|context", re.IGNORECASE)
_REFUSED = re.compile("filter|safety|refus|sensitive|recitation|block|prohibited|guardrail", re.IGNORECASE)
_BROKEN = re.compile("error|abort|cancel|time_?out|resource|malformed|fail", re.IGNORECASE)


class ChatCompletions(Dialect):
    route = "/chat/completions"
    ends_on_done = True

    def __init__(self, provider: Provider, model: str, settings: Settings) -> None:
        super().__init__(provider, model, settings)
        # OpenAI's reasoning models refuse `max_tokens`; most other servers know nothing else.
        self._cap = "max_completion_tokens" if re.match(r"gpt-[5-9]|o\d", model) else "max_tokens"
        self._fixed = present(
            model=model,
            stream=True,
            stream_options={"include_usage": True} if provider.asks_for_usage else None,
            temperature=settings.temperature,
            stop=list(settings.stop_sequences),
        )
        if settings.thinking_tokens and not model.startswith("magistral"):  # It always thinks, and takes no level.
            self._fixed["reasoning_effort"] = provider.only_effort or settings.effort
        forced = settings.tool_choice == "required"
        if provider.thinking_switch and forced and settings.thinking_tokens:
            raise SetupError(
                f"{provider.name} cannot think with tool_choice 'required'. Remove one of the two.",
                setting=("tool_choice",),
            )
        if provider.thinking_switch and (forced or settings.thinking_tokens or settings.extended_thinking is False):
            self._fixed["thinking"] = {"type": "enabled" if settings.thinking_tokens else "disabled"}

    def declare(self, tool: ToolSpec, schema: Json) -> Json:
        function = {"name": tool.name, "description": tool.description, "parameters": schema}
        return {"type": "function", "function": function}

    def encode(self, request: Request, tools: list[Json]) -> Json:
        ids = CallIds()
        messages: list[Json] = [{"role": "system", "content": request.system}] if request.system else []
        for message in request.messages:
            if message.role == "user":
                messages.append(_user(self.user_parts(message)))
            elif message.role == "tool":
                messages += self._results(message, request, ids)
            elif said := self._assistant(message, ids):
                messages.append(said)
        return self._fixed | present(
            messages=messages,
            tools=tools,
            tool_choice=request.tool_choice if tools and request.tool_choice != "auto" else None,
            prompt_cache_key=self.cache_key(request),
            **{self._cap: request.max_tokens},
        )

    def _assistant(self, message: Message, ids: CallIds) -> Json | None:
        own, text = self.owns(message), message.text
        said: Json = {"role": "assistant", "content": text}
        if calls := message.tool_calls:
            said["tool_calls"] = [
                {
                    "id": ids.of_call(call, own=own),
                    "type": "function",
                    "function": {"name": portable_name(call.name), "arguments": arguments_text(call)},
                    **(call.opaque if own and call.opaque else {}),
                }
                for call in calls
            ]
            if self.provider.thinking_switch:
                said["reasoning_content"] = ""
        elif not text:
            return None
        if own and self.provider.returns_reasoning:
            _return_reasoning(message, said)
        return said

    def _results(self, message: Message, request: Request, ids: CallIds) -> list[Json]:
        encoded: list[Json] = []
        attached: list[Text | Media] = []
        for result in message.tool_results:
            text, media = self.result_parts(result, request)
            encoded.append({"role": "tool", "tool_call_id": ids.of_result(result), "content": text})
            attached += [Text(f"Media returned by the tool {result.name}:"), *media] if media else []
        return [*encoded, _user(attached)] if attached else encoded  # Tool messages hold only text.

    def decoder(self, reply: Reply) -> Callable[[Json], None]:
        return _Decoder(reply).feed


def _user(parts: list[Text | Media]) -> Json:
    texts = [part.text for part in parts if isinstance(part, Text)]
    if len(texts) == len(parts):
        return {"role": "user", "content": "\n\n".join(texts)}
    content = [
        {"type": "text", "text": part.text}
        if isinstance(part, Text)
        else {"type": "image_url", "image_url": {"url": media_url(part)}}
        for part in parts
    ]
    return {"role": "user", "content": content}


def _return_reasoning(message: Message, said: Json) -> None:
    """Put reasoning back where it came from."""
    chunks: list[Json] = []
    for part in message.content:
        if isinstance(part, Thinking) and part.opaque:
            if details := part.opaque.get("details"):
                said.setdefault("reasoning_details", []).extend(details)
            if (source := part.opaque.get("field")) == "content":
                thought = [{"type": "text", "text": part.text}]
                chunks.append(present(type="thinking", thinking=thought, signature=part.opaque.get("signature")))
            elif source:
                said[source] = said.get(source, "") + part.text
    if chunks:
        said["content"] = [*chunks, {"type": "text", "text": said["content"]}] if said["content"] else chunks


class _Decoder:
    def __init__(self, reply: Reply) -> None:
        self._reply = reply
        self._by_index: dict[int | None, Draft] = {}
        self._by_id: dict[str, Draft] = {}
        self._refused = False

    def feed(self, frame: Json) -> None:
        reply = self._reply
        if choices := frame.get("choices"):
            choice = choices[0]
            if delta := choice.get("delta"):
                content = delta.get("content")
                if len(delta) == 1 and content and type(content) is str:
                    reply.say(content)
                else:
                    self._read_delta(delta)
            elif (whole := choice.get("message")) and not reply.drafts:  # A gateway that does not really stream.
                self._read_delta(whole)
            if reason := choice.get("finish_reason"):
                self._finish(reason, choice.get("error"))
        elif frame.get("object") == "error":
            raise read_failure(frame)
        if usage := frame.get("usage") or ("x_groq" in frame and (frame["x_groq"] or {}).get("usage")):
            self._read_usage(usage)

    def _finish(self, reason: str, error: Json | None) -> None:
        if error:
            raise read_failure(error)
        if _BROKEN.search(reason):
            raise ProviderError(f"The server gave up on the reply (finish reason {reason!r}).", kind="transient")
        if self._reply.finish in (None, "stop"):  # A later "stop" does not make a cut reply whole.
            refused = self._refused or _REFUSED.search(reason)
            self._reply.finish = "refusal" if refused else "length" if _CUT_OFF.search(reason) else "stop"

    def _read_delta(self, delta: Json) -> None:
        reply = self._reply
        for source in ("reasoning_content", "reasoning"):
            if thought := delta.get(source):
                self._think(source, thought)
                break
        if details := delta.get("reasoning_details"):  # OpenRouter's carrier for other vendors' signatures.
            reply.current("thinking").opaque.setdefault("details", []).extend(details)
        content = delta.get("content")
        chunks: list[Json] = content if isinstance(content, list) else [{"text": content}]
        for chunk in chunks:
            if chunk.get("type") == "thinking":
                draft = self._think("content", "".join(piece.get("text", "") for piece in chunk["thinking"]))
                draft.opaque |= present(signature=chunk.get("signature"))
            elif text := chunk.get("text"):
                reply.write(reply.current("text"), text)
        if refusal := delta.get("refusal"):
            self._refused = True
            reply.write(reply.current("text"), refusal)
        for fragment in delta.get("tool_calls") or ():
            self._read_call(fragment)

    def _think(self, source: str, text: str) -> Draft:
        draft = self._reply.current("thinking")
        draft.opaque["field"] = source
        self._reply.write(draft, text)
        return draft

    def _read_call(self, fragment: Json) -> None:
        function = fragment.get("function") or {}
        index, call_id = fragment.get("index"), fragment.get("id")
        name, arguments = function.get("name"), function.get("arguments")
        call = self._by_index.get(index)  # The key None holds the latest call.
        if call_id in self._by_id and (index is None or call):
            call = self._by_id[call_id] if call is None or call.id != call_id else call
        if call is None or (name and _is_another(call, call_id, name, arguments)):
            call = self._reply.open("call")
            call.index = index
        elif call.id == call_id and _restarts(call, arguments):
            call.pieces.clear()  # The same call, sent again without its name.
        call.id, call.name = call.id or str(call_id or ""), call.name or str(name or "")
        self._by_index[index] = self._by_index[None] = call
        if call.id:
            self._by_id[call.id] = call
        self._reply.write_arguments(call, arguments)
        call.opaque |= present(extra_content=fragment.get("extra_content"))  # Gemini's signature, on this dialect.

    def _read_usage(self, usage: Json) -> None:
        prompt, details = usage.get("prompt_tokens") or 0, usage.get("prompt_tokens_details") or {}
        # xAI and Gemini count reasoning in the total, but not in `completion_tokens`.
        output = max(usage.get("completion_tokens") or 0, (usage.get("total_tokens") or 0) - prompt)
        cached = details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens")
        counted = usage_of(prompt, output, cached, details.get("cache_write_tokens"))
        self._reply.report(counted, final=self._reply.finish is not None)


def _is_another(call: Draft, call_id: str | None, name: str, arguments: object) -> bool:
    """Whether a named fragment opens a new call. Servers omit and reuse both indexes and ids."""
    if (call_id and call.id and call_id != call.id) or (call.name and name != call.name):
        return True
    return _restarts(call, arguments)


def _restarts(call: Draft, arguments: object) -> bool:
    """Whether these arguments begin a JSON object although the call already has a whole one."""
    begins = isinstance(arguments, dict) or (isinstance(arguments, str) and arguments.lstrip().startswith("{"))
    ended = bool(call.pieces) and call.pieces[-1].rstrip().endswith("}")
    return begins and ended and parse_arguments("".join(call.pieces))[1] is None
