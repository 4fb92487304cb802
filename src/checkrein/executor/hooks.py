"""The `Hooks` interface: a user's code around a run, a request and a call."""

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
        """Called before each attempt at a request. It may set the request's fields, for this request alone.

        A tool that it takes out of `request.tools` cannot be called in reply.
        """

    def after_response(self, run: RunContext, response: ModelResponded) -> Any:
        """Called once a reply is recorded, before it is acted on."""

    def before_call(self, run: RunContext, call: ToolCall) -> Any:
        """Called before a call is checked. Return a dict as its new arguments. Raise `ToolError` to refuse it."""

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
                    chain.setdefault(name, []).append(partial(call_user_code, method))
        return chain

    def without(self, method: str) -> "HookChain":
        return HookChain({name: hooks for name, hooks in self.items() if name != method})


_METHODS = [name for name in vars(Hooks) if not name.startswith("_")]
