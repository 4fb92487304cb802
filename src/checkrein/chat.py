"""A conversation with an agent."""

import asyncio
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import Any, Generic

from .errors import ChatBusy
from .history import dump_history, load_history, load_message, pair_calls
from .messages import Message, Prompt, Text, ToolCall, user_message
from .providers.model import Thread
from .result import OutputT, Result
from .run.context import Run
from .run.conversation import Conversation
from .run.loop import execute
from .run.plan import Plan
from .run.state import State
from .stream import Stream
from .threads import run_blocking


class Chat(Generic[OutputT]):
    """Each send is one run, with its own limits, that carries on from the history."""

    def __init__(self, plan: Plan, history: Iterable[Mapping[str, Any]] = ()) -> None:
        self._plan = plan
        self._messages = plan.secrets.scrub(pair_calls(load_history(history)))
        self._whole_results: dict[str, str] = {}
        self._unknown_calls: dict[bytes, ToolCall] = {}  # Those of sub-agents are not in the messages.
        self._thread = Thread()
        self._turn_count = 0
        self._in_use = threading.Lock()
        self._sending: tuple[Run, asyncio.Event] | None = None

    @property
    def history(self) -> list[dict[str, Any]]:
        """A copy of the conversation as plain data, ready for JSON and for `agent.chat(history=...)`."""
        return dump_history(self._messages)

    @property
    def turn_count(self) -> int:
        """Exchanges completed by this chat: sends that ended ok, and those added with `add_to_history`."""
        return self._turn_count

    async def send(self, prompt: Prompt, *, run_id: str | None = None) -> Result[OutputT]:
        return await self._execute(Run(self._plan, prompt, run_id))

    def send_sync(self, prompt: Prompt, *, run_id: str | None = None) -> Result[OutputT]:
        return run_blocking(self.send(prompt, run_id=run_id))

    def stream(self, prompt: Prompt, *, run_id: str | None = None) -> Stream[OutputT]:
        return Stream(Run(self._plan, prompt, run_id), self._execute)

    def add_to_history(self, user_prompt: Prompt, assistant_response: str) -> None:
        """Add an exchange that took place elsewhere."""
        exchange = [user_message(user_prompt), Message("assistant", (Text(assistant_response),))]
        with self._exclusive():
            self._messages += self._plan.secrets.scrub(load_history(exchange))
            self._turn_count += 1

    def push_message(self, message: Mapping[str, Any] | Message) -> None:
        """Add one message, such as `{"role": "user", "content": "..."}`."""
        with self._exclusive():
            loaded = self._plan.secrets.scrub(load_message(message))
            if loaded.role == "tool":  # Refuses a result that answers no call.
                pair_calls([*islice((one for one in reversed(self._messages) if one.role != "tool"), 1), loaded])
            self._messages.append(loaded)

    def clear_history(self) -> None:
        with self._exclusive():
            self._messages, self._whole_results, self._unknown_calls, self._turn_count = [], {}, {}, 0

    async def _execute(self, run: Run) -> Result[OutputT]:
        if self._sending and self._sending[0].abandoned:  # As after a `break` out of a stream.
            await self._sending[1].wait()
        with self._exclusive():
            run.state = State(Conversation(self._messages, self._whole_results))
            run.state.calls.unknown |= self._unknown_calls
            run.family.thread = self._thread
            self._sending = run, (over := asyncio.Event())
            try:
                result = await execute(run)
                self._turn_count += result.ok
                return result
            finally:
                self._messages, self._sending = run.state.conversation.history(), None
                self._unknown_calls = run.state.calls.unknown
                over.set()

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        if not self._in_use.acquire(blocking=False):
            raise ChatBusy("This chat is in the middle of a send. Wait for it, cancel it, or start another chat.")
        try:
            yield
        finally:
            self._in_use.release()
