"""A live A2A agent: one tool that sends it a message and follows the task to its end."""

import asyncio
import copy
import re
import time
import warnings
from contextlib import aclosing, suppress
from functools import partial
from typing import Any

# The SDK warns, as it loads, of a default of its own that its callers cannot change for themselves alone.
warnings.filterwarnings("ignore", "Legacy A2A tracing", DeprecationWarning, "a2a")
# ruff: noqa: E402

import httpx2
from a2a.client import A2AClientError, Client, ClientConfig, ClientFactory
from a2a.client.card_resolver import parse_agent_card
from a2a.types import CancelTaskRequest, GetTaskRequest, Message, Part, Role, SendMessageRequest, Task
from a2a.utils.errors import A2AError, InternalError, InvalidAgentResponseError

from ...errors import ServerError, first_line
from ...events import RemoteTaskStarted
from ...messages import UNKNOWN_OUTCOME
from ...preflight import interfaces
from ...preflight.causes import causes_of
from ...preflight.http import TooLarge, never_sent
from ...preflight.urls import without_secrets
from ...remote.connection import Source
from ...remote.http import LARGEST_REPLY, ServerClient
from ...remote.lock import Offer
from ...remote.server import Server
from ...run.context import current_call, idempotency_key
from ...schemas import Schema
from ..base import Returned, Tool
from .progress import Progress
from .settings import A2ASettings

_FIRST_POLL, _SLOWEST_POLL = 0.05, 2.0
_CANCEL_WAIT = 3.0
_SCHEMA = {
    "type": "object",
    "properties": {
        "message": {
            "type": "string",
            "pattern": r"\S",
            "description": "The whole request. The agent sees nothing else.",
        },
        "task_id": {"type": "string", "description": "Only to answer the agent's question about an earlier task."},
    },
    "required": ["message"],
    "additionalProperties": False,
}


class A2AConnection:
    def __init__(self, server: Server, settings: A2ASettings) -> None:
        assert server.card  # The gate lets no agent through without one.
        self.server = server
        self._settings = settings
        self._card = server.card
        self._http = ServerClient(server, idle_timeout=settings.idle_timeout)
        self._client: Client

    async def close(self) -> None:
        await self._http.aclose()

    @property
    def offer(self) -> Offer:
        return Offer({"card": _pinned(self._card)})

    async def changed(self, *, look: bool, patient: bool = False) -> set[str]:
        """The gate fetches the card whenever it renews its evidence, so there is nothing more to look at."""
        return set() if self.server.card == self._card else {"card"}

    async def tools(self) -> list[Tool]:
        settings = self._settings
        try:
            card = parse_agent_card(copy.deepcopy(self._card))
        except Exception:  # Its message would quote the card.
            raise ServerError(f"The card of the A2A agent {self.server.name!r} is not a valid agent card.") from None
        # Without a stream, ask for the task at once: only its id lets us cancel it, or see its progress. But a 0.3
        # agent may end a task with a bare message, which it gives to a waiting request and never shows in the task.
        may_poll = interfaces(self._card)[0].version != "0.3" or bool(settings.idle_timeout)
        config = ClientConfig(httpx_client=self._http, polling=may_poll and not card.capabilities.streaming)
        self._client = ClientFactory(config).create(card)
        skills = [f"- {skill.name}: {skill.description}" for skill in card.skills]
        return [
            Tool(
                settings.name or re.sub(r"[\W_]+", "_", card.name.lower(), flags=re.ASCII).strip("_") or "remote_agent",
                settings.description or "\n".join([f"Ask the remote agent {card.name}. {card.description}", *skills]),
                _SCHEMA,
                checker=Schema(_SCHEMA),
                prepare=lambda arguments: partial(self._call, arguments["message"], arguments.get("task_id")),
                timeout=settings.timeout,
                idempotent=settings.idempotent,
                ask=settings.ask,
                server=self.server.name,
                source=Source(self, "card"),
            )
        ]

    async def _call(self, text: str, task_id: str | None) -> Returned:
        run, call = current_call.get()
        known = run.state.remote_tasks.get(call.id)  # The message went out before a crash.
        try:
            earlier = await self._task(task_id) if task_id and not known else None
        except Exception as error:
            return Returned(
                f"The message was not sent, as its task could not be found: {first_line(error)}.", "not_run"
            )
        progress = Progress(earlier)
        progress.task_id = known or progress.task_id
        try:
            return await (self._poll(progress) if known else self._follow(text, progress))
        except asyncio.CancelledError:
            await self._cancel(progress)
            raise

    async def _follow(self, text: str, progress: Progress) -> Returned:
        message = Message(message_id=idempotency_key(), role=Role.ROLE_USER, parts=[Part(text=text)])
        message.task_id, message.context_id = progress.task_id, progress.context_id
        request = SendMessageRequest(message=message)
        heard = False
        try:
            async with aclosing(self._client.send_message(request)) as events:  # type: ignore[type-var]
                async for event in events:
                    heard = True
                    progress.add(event)
                    _remember(progress)
                    if progress.is_over:
                        return progress.returned()
        except Exception as error:
            if not (heard and progress.task_id) or _is_excessive(error):  # Else a broken stream gives way to polling.
                if heard:
                    await self._cancel(progress)
                return _failure(error, sent=heard)
        if not (heard and progress.task_id):
            return Returned(f"The agent's reply was empty. {UNKNOWN_OUTCOME}", "unknown")
        return await self._poll(progress)

    async def _poll(self, progress: Progress) -> Returned:
        """Until the task ends or the call's deadline comes: an outage may pass, and the task with it."""
        delay, seen, seen_at = _FIRST_POLL, None, time.monotonic()
        while not progress.is_over:
            await asyncio.sleep(delay)
            delay = min(delay * 1.5, _SLOWEST_POLL)
            try:
                progress.add_task(task := await self._task(progress.task_id))
                _remember(progress)
                if task != seen:
                    seen, seen_at = task, time.monotonic()
                if progress.size > LARGEST_REPLY:
                    raise TooLarge(f"the task's output is larger than {LARGEST_REPLY:,} bytes")
            except Exception as error:
                if _is_excessive(error) or not isinstance(error, A2AClientError | InternalError | httpx2.HTTPError):
                    await self._cancel(progress)
                    return _failure(error, sent=True)
            if (most := self._settings.idle_timeout) and time.monotonic() - seen_at > most:
                await self._cancel(progress)
                return Returned(
                    f"The task made no progress for {most:g} s. {UNKNOWN_OUTCOME}\n{progress.returned().text}",
                    "unknown",
                )
        return progress.returned()

    async def _task(self, task_id: str) -> Task:
        return await self._client.get_task(GetTaskRequest(id=task_id))

    async def _cancel(self, progress: Progress) -> None:
        """Ask the agent to stop too. Whether it does or not, the call's outcome stays unknown."""
        if progress.task_id and not progress.is_over:
            with suppress(Exception):
                async with asyncio.timeout(_CANCEL_WAIT):
                    await self._client.cancel_task(CancelTaskRequest(id=progress.task_id))


def _remember(progress: Progress) -> None:
    run, call = current_call.get()
    if progress.has_begun and call.id not in run.state.remote_tasks:
        run.note(RemoteTaskStarted(call.id, progress.task_id))


def _is_excessive(error: Exception) -> bool:
    return any(isinstance(cause, TooLarge | RecursionError) for cause in causes_of(error))


def _failure(error: Exception, *, sent: bool) -> Returned:
    turned_away = isinstance(cause := error.__cause__, httpx2.HTTPStatusError) and cause.response.is_client_error
    if not sent and (never_sent(error) or turned_away):
        return Returned(f"The message was not accepted: {first_line(error)}.", "not_run")
    # A protocol error is the agent's refusal; an internal one may come after any amount of work.
    refused = isinstance(error, A2AError) and not isinstance(
        error, A2AClientError | InternalError | InvalidAgentResponseError
    )
    if refused and not sent:
        return Returned(f"The agent answered with an error: {first_line(error)}.", "error")
    return Returned(
        f"The message was sent, but no result came back ({first_line(error)}). {UNKNOWN_OUTCOME}", "unknown"
    )


def _pinned(card: dict[str, Any]) -> dict[str, Any]:
    """The card with only the path of its interface: the origin is the caller's own choice, and varies by deployment."""
    path = httpx2.URL(without_secrets(interfaces(card)[0].url)).path
    if "supportedInterfaces" in card:
        return card | {"supportedInterfaces": [card["supportedInterfaces"][0] | {"url": path}]}
    return card | {"url": path}
