"""All that an agent's runs have in common."""

import os
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from ..answer.finishing import Finishing, Proposal
from ..answer.guardrails import Guardrail
from ..errors import CheckreinError, Location, SetupError
from ..events import ApprovalRequested, Origin, QuestionAsked
from ..identity import identify
from ..journal.address import Address
from ..journal.origin import name_in_module
from ..journal.project import recorded
from ..providers.model import Model
from ..redaction import Secrets
from ..remote.gate import Gate
from ..settings import Settings
from .pool import Pool

if TYPE_CHECKING:
    from .context import Run

SPAWN = "spawn_agent"


class Guard(NamedTuple):
    rule: Guardrail
    breach: Callable[["Run", Proposal], Coroutine[Any, Any, str | None]]
    """Gives the reason why an answer fails, if it does."""
    plan: "Plan | None" = None
    """A judge's."""


@dataclass(kw_only=True)
class Plan:
    settings: Settings
    model: Model
    pool: Pool
    secrets: Secrets
    finishing: Finishing
    gate: Gate
    system: str | None
    """The skills and the system prompt."""
    guards: Sequence[Guard] = ()
    sub_agents: dict[str, "Plan"] = field(default_factory=dict)
    asks_approval: bool = False
    asks_questions: bool = False
    asks_at_terminal: bool = False
    """Even though it has a journal to wait in."""
    on_approval: Callable[[ApprovalRequested], Any] | None = None
    on_prompt: Callable[[QuestionAsked], Any] | None = None
    journal: Address | None = None
    """Set through `save_in`."""
    root: str | None = None
    """Where the file tools work, if there are any."""
    source: str | None = None
    """The agent's file, if it has one."""
    model_given: str | None = None
    """A model that was given in place of the file's."""
    module: str | None = None
    """The module that built it."""
    place: Callable[[Location], str] | None = None
    """Gives the file and line of a setting, if the agent came from a file."""

    @property
    def holds_answers(self) -> bool:
        """Whether text is kept from readers until it is accepted."""
        return bool(self.guards) or self.finishing.can_reject

    @cached_property
    def identity(self) -> dict[str, str]:
        return identify(self)

    def save_in(self, journal: Address | None) -> None:
        self.journal = journal
        self.secrets.add(*getattr(journal, "secrets", ()))

    @property
    def origin_source(self) -> str | None:
        """The agent's file or `module:attr`, if it has either."""
        return self.source or name_in_module(self.module, self)

    def origin(self) -> Origin:
        return Origin(*recorded(self.origin_source, os.getcwd(), self.journal), self.model_given)

    def with_sub_agents(self, path: str = "") -> Iterator[tuple[str, "Plan"]]:
        """This plan and those below it, each with the prefix that its servers have in this one's lock."""
        yield path, self
        for name, plan in self.sub_agents.items():
            yield from plan.with_sub_agents(f"{path}{name}/")

    def with_helpers(self) -> Iterator["Plan"]:
        """This plan, and those of every sub-agent and judge below it."""
        yield self
        for plan in (*self.sub_agents.values(), *(guard.plan for guard in self.guards if guard.plan)):
            yield from plan.with_helpers()

    @contextmanager
    def presenting_errors(self) -> Iterator[None]:
        """Make our errors fit to show: placed in the agent file, and with no secret."""
        try:
            yield
        except CheckreinError as error:
            if isinstance(error, SetupError) and self.place:
                error.locate(self.place)
            error.args = (self.secrets.redact(str(error)),)
            error.__context__ = None  # A library's own error is not redacted.
            raise
