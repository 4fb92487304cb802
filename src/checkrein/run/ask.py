"""One attempt at a model call, and the only retry layer: it repeats the request, never the run."""

import asyncio
import random
from typing import NoReturn

from ..errors import ProviderError
from ..events import ModelRequested, ModelResponded, RequestFailed, RequestRetried, TextDelta, ThinkingDelta
from ..messages import Usage
from ..providers.model import Request
from ..providers.reply import Kind, Reply
from ..redaction import Secrets, StreamRedactor
from ..settings import Network
from .context import Listener, Run
from .state import State

_FIRST_DELAY = 0.5
_LONGEST_DELAY = 16.0
_ADVICE = {
    401: "Check the API key.",
    403: "Check the API key and what it may use.",
    404: "Check the model's name and base_url.",
}


async def ask_model(run: Run) -> None:
    state, model = run.state, run.plan.model
    if state.retries:
        await asyncio.sleep(state.retries[-1].delay)
    await run.record(ModelRequested(state.turns + 1))
    deltas = _Deltas(run.listener, run.plan.secrets) if run.listener else None
    reply = Reply(deltas.show if deltas else None)
    try:
        await run.connections.model.respond(_request(run), reply)
    except asyncio.CancelledError:
        run.note(RequestFailed("The request was interrupted.", *_spent(run, reply)))
        raise
    except ProviderError as error:
        delay = retry_delay(error, state, run.plan.settings.network)
        if delay is None:
            run.note(RequestFailed(str(error), *_spent(run, reply)))
            _give_up(run, error)
        await run.record(RequestRetried(str(error), *_spent(run, reply), error.kind, delay))
    else:
        if deltas:
            deltas.flush()
        await run.record(ModelResponded(*reply.conclude(model.provider_name, state.calls_so_far), *_spent(run, reply)))


def _request(run: Run) -> Request:
    state, settings = run.state, run.plan.settings
    return Request(
        system=settings.system,
        messages=tuple(state.messages),
        tools=tuple(run.connections.tools.values()),
        # A model that must call a tool on every turn could never answer.
        tool_choice="auto" if state.turns and settings.tool_choice == "required" else settings.tool_choice,
        max_tokens=run.plan.model.max_tokens,
        tool_media=state.tool_media,
        attempt=len(state.retries),
    )


def _spent(run: Run, reply: Reply) -> tuple[Usage, float | None]:
    usage, cost = reply.usage or Usage(), run.plan.model.cost
    return usage, cost(usage) if cost else None


def retry_delay(error: ProviderError, state: State, network: Network) -> float | None:
    """Seconds to wait before the next attempt, or None if there should be none."""
    if len(state.retries) >= network.retries:
        return None
    match error.kind:
        case "transient":
            backoff = min(_FIRST_DELAY * 2 ** len(state.retries), _LONGEST_DELAY) * random.uniform(0.75, 1)
            delay = backoff if error.retry_after is None else error.retry_after
            return delay if delay + sum(retry.delay for retry in state.retries) <= network.max_retry_wait else None
        # The fold changes the request for each of these, so there is nothing to wait for.
        case "malformed_call":
            return 0
        case "media" if state.tool_media and any(r.media for m in state.messages for r in m.tool_results):
            return 0
        case "stale_thinking" if all(retry.kind != error.kind for retry in state.retries):
            return 0
        case _:
            return None


def _give_up(run: Run, error: ProviderError) -> NoReturn:
    attempts = len(run.state.retries) + 1
    advice = _ADVICE.get(error.status or 0, "")
    if error.kind == "overflow":
        advice = "The conversation does not fit this model. Shorten it, or lower max_result_chars."
    elif error.kind == "transient" and error.retry_after:
        advice = f"The server asks for a wait of {error.retry_after:g} s; see network.retries and max_retry_wait."
    tried = f" after {attempts} attempts" if attempts > 1 else ""
    error.args = (f"{run.plan.model.name} failed{tried}. {str(error).rstrip('.')}. {advice}".strip(),)
    raise error


class _Deltas:
    """Passes a reply's text to the listener as it arrives, less any secret."""

    def __init__(self, listener: Listener, secrets: Secrets) -> None:
        self._put = listener.put
        self._redactor = StreamRedactor(secrets) if secrets.values else None
        self._kind: Kind = "text"

    def show(self, kind: Kind, piece: str) -> None:
        if self._redactor:
            if kind != self._kind:
                self.flush()
                self._kind = kind
            piece = self._redactor.feed(piece)
        if piece:
            self._put(TextDelta(piece) if kind == "text" else ThinkingDelta(piece))

    def flush(self) -> None:
        if self._redactor and (rest := self._redactor.flush()):
            self._put(TextDelta(rest) if self._kind == "text" else ThinkingDelta(rest))
