"""The `Hooks` interface: a user's code around a run, a request and a call."""

import copy
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, Self

from .._base.concurrency import call_user_code
from .._base.errors import SetupError, did_you_mean
from ..models.base import Request
from ..tools.context import RunContext
from ..types.events import ModelResponded
from ..types.messages import Message, ToolCall
from ..types.result import Result


class Hooks:
    """Subclass it, write the methods that you need, and pass an instance as an agent's `hooks`.

    Each may be async or blocking. One instance serves every run at once. A hook runs before the limits and the
    executor's checks, so whatever it changes is still counted, validated and approved.
    """

    def before_run(self, run: RunContext, prompt: Message) -> Any:
        """Called when a run starts or resumes, before anything is opened or spent. An exception ends the run."""

    def before_request(self, run: RunContext, request: Request) -> Any:
        """Called before each attempt at a request. Set the request's fields to change this request alone.

        Its `settings` are read-only. A tool that it takes out of `request.tools` cannot be called in reply.
        """

    def after_response(self, run: RunContext, response: ModelResponded) -> Any:
        """Called once a reply is recorded, before it is acted on."""

    def before_call(self, run: RunContext, call: ToolCall) -> Any:
        """Called before a call is checked. Change its arguments, or return new ones. Raise `ToolError` to refuse it."""

    def after_call(self, run: RunContext, call: ToolCall, result: str) -> Any:
        """Called with the text of a call's result. Return text to replace it, for the model and in the record."""

    def after_run(self, run: RunContext, result: Result[Any]) -> Any:
        """Called with the result when a run ends or pauses, unless it is cancelled or raises."""


class HookChain(dict[str, list[Callable[..., Awaitable[Any]]]]):
    """An agent's hooks, ready to await, by the name of the method. One that no hook has written is absent."""

    @classmethod
    def of(cls, hooks: Sequence[Hooks]) -> Self:
        chain = cls()
        for hook in hooks:
            for name in (name for name in dir(hook) if name.startswith(("before_", "after_"))):
                if name not in _METHODS:
                    raise SetupError(f"{type(hook).__name__}.{name} is not a hook.{did_you_mean(name, _METHODS)}")
                if getattr(method := getattr(hook, name), "__func__", None) is not getattr(Hooks, name):
                    chain.setdefault(name, []).append(partial(_CALLERS.get(name, call_user_code), method))
        return chain

    def without(self, method: str) -> HookChain:
        return HookChain({name: hooks for name, hooks in self.items() if name != method})


async def _before_request(hook: Callable[..., Any], run: RunContext, request: Request) -> None:
    settings, messages = request.settings, request.messages
    if (returned := await call_user_code(hook, run, request)) is not None and returned is not request:
        raise SetupError(f"before_request returned a {type(returned).__name__}. Set the fields of its `request`.")
    if request.settings is not settings:  # Providers read the agent's own, so the change would be ignored.
        raise SetupError("before_request cannot change request.settings. Use agent.replace(...) for other settings.")
    if request.messages is not messages:
        request.messages = tuple(request.messages)
        if not all(isinstance(it, Message) and not isinstance(it.content, str) for it in request.messages):
            raise SetupError("request.messages holds Messages, each made of parts: Message('user', (Text('Hi.'),)).")


async def _after_response(hook: Callable[..., Any], run: RunContext, response: ModelResponded) -> None:
    # It gets a copy, since a change to a call's arguments would make the conversation differ from its record.
    await call_user_code(hook, run, copy.deepcopy(response))


async def _before_call(hook: Callable[..., Any], run: RunContext, call: ToolCall) -> Any:
    returned = await call_user_code(hook, run, call)
    return call.arguments if returned is None else returned


_CALLERS: dict[str, Callable[..., Awaitable[Any]]] = {
    "before_request": _before_request,
    "after_response": _after_response,
    "before_call": _before_call,
}
_METHODS = [name for name in vars(Hooks) if not name.startswith("_")]
