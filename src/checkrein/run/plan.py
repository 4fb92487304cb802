"""All that an agent's runs have in common."""

from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from ..answer.finishing import Finishing, Proposal
from ..answer.guardrails import Guardrail
from ..errors import CheckreinError, Location, SetupError
from ..events import ApprovalRequested, QuestionAsked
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
    sub_agents: Sequence["Plan"] = ()
    asks_approval: bool = False
    asks_questions: bool = False
    on_approval: Callable[[ApprovalRequested], Any] | None = None
    on_prompt: Callable[[QuestionAsked], Any] | None = None
    place: Callable[[Location], str] | None = None
    """Gives the file and line of a setting, if the agent came from a file."""

    @property
    def holds_answers(self) -> bool:
        """Whether text is kept from readers until it is accepted."""
        return bool(self.guards) or self.finishing.can_reject

    def with_helpers(self) -> Iterator["Plan"]:
        """This plan, and those of every sub-agent and judge below it."""
        yield self
        for plan in (*self.sub_agents, *(guard.plan for guard in self.guards if guard.plan)):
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
            raise
