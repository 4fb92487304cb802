"""Rules as users describe them."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, Field
from pydantic.json_schema import SkipJsonSchema

from .._base.options import AnyCase, Names, Options
from .expressions import Expression, compiled


class BaseRule(Options):
    """What every kind of rule has."""

    main_setting = "tool"
    tool: Annotated[Names, Field(min_length=1)] = Field(kw_only=False)
    """The tools that it binds: a name, a glob such as `send_*`, or a list of those."""
    then: Annotated[Literal["ask", "deny"], AnyCase] = "deny"
    """Whether a call that breaks it needs a person's approval, or is refused."""
    reason: str | None = None
    """What the model or the person is told."""

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile("|".join(map(fnmatch.translate, self.tool)))

    def binds(self, names: Iterable[str]) -> bool:
        """Whether it is for the tool that goes by these names."""
        return any(map(self._pattern.match, names))

    @property
    def condition(self) -> str:
        """When it applies, in words."""
        return "always"


def _checked(when: Any) -> Any:
    if isinstance(when, str):
        compiled(when)
    return when


class Rule(BaseRule):
    """Asks about a call, or denies it, when a condition holds: `Rule("refund", when="args.amount > 100", then="ask")`.

    A condition that fails, or meets a value that is missing or of the wrong type, denies the call.
    """

    when: Annotated[str | SkipJsonSchema[Callable[..., Any]] | None, AfterValidator(_checked)] = None
    """CEL over `tool`, `args`, `context`, `labels` and `calls`, or a function of the call and the run."""

    if TYPE_CHECKING:  # The field's own type would refuse a single name, and a list.

        def __init__(
            self,
            tool: str | Sequence[str],
            *,
            when: str | Callable[..., Any] | None = None,
            then: Literal["ask", "deny"] = "deny",
            reason: str | None = None,
        ) -> None: ...

    @cached_property
    def expression(self) -> Expression | None:
        """For Checkrein's own use: the compiled condition, if it is CEL."""
        return compiled(self.when) if isinstance(self.when, str) else None

    @property
    def condition(self) -> str:
        """The condition, in words."""
        if isinstance(self.when, str | None):
            return f"when {self.when}" if self.when else "always"
        return f"when {getattr(self.when, '__name__', type(self.when).__name__)}()"


def reads_calls(rules: Iterable[BaseRule]) -> bool:
    return any(isinstance(it, Rule) and it.expression and "calls" in it.expression.variables for it in rules)
