"""The caller's policy, and the pure decision that it makes from an observation."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, PlainSerializer, StrictBool

from .checks import BLOCKING, CHECK_NAMES, Check, CheckName
from .observation import Observation

Tolerable = Literal[CheckName, "unrecognised_checks"]

_ONE_OR_MANY = BeforeValidator(lambda names: [names] if isinstance(names, str) else names)
_SORTED = PlainSerializer(sorted, list[str])


@dataclass(frozen=True)
class Reason:
    """One ground for a denial. No word of it was chosen by the endpoint or the Guild, so a model may read it."""

    check: str | None
    text: str
    setting: str | None = None
    """The change to the policy that would lift it. None if no policy can."""

    def __str__(self) -> str:
        return f"{self.text} ({f'to accept that, {self.setting}' if self.setting else 'no policy accepts that'})"


@dataclass(frozen=True)
class Decision:
    reasons: tuple[Reason, ...] = ()

    @property
    def allowed(self) -> bool:
        return not self.reasons

    def __bool__(self) -> bool:
        return self.allowed

    def __str__(self) -> str:
        return "allowed" if self.allowed else f"denied: {'; '.join(map(str, self.reasons))}"


class PreflightPolicy(BaseModel):
    """What an observation must show before an endpoint is used. By default, every check must be proven."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    required_proven: Annotated[frozenset[CheckName], _ONE_OR_MANY, _SORTED] = BLOCKING
    """Checks that must be proven, whatever the other settings tolerate."""
    tolerated_unknowns: Annotated[frozenset[Tolerable], _ONE_OR_MANY, _SORTED] = frozenset()
    """Checks that may be unknown. `unrecognised_checks` stands for any that the Guild adds to the six."""
    allow_caution: StrictBool = False
    """Accept failed checks, other than `endpoint_reachable` and `protocol_handshake`."""

    @classmethod
    def working_endpoint(cls) -> Self:
        """Reachable and handshake proven, nothing failed; the other four checks may be unknown."""
        return cls(tolerated_unknowns=frozenset(CHECK_NAMES) - BLOCKING)

    def decide(self, observation: Observation) -> Decision:
        """Whether this policy allows the endpoint, with every reason if it does not."""
        if observation.status != "observed":
            text = f"the observation is {observation.status}: {observation.problem}"
            return Decision((Reason(None, text),))
        present = {check.name for check in observation.checks}
        missing = [Reason(name, f"{name} was not reported") for name in CHECK_NAMES if name not in present]
        found = [reason for check in observation.checks for reason in self._objections(check)]
        return Decision(tuple(dict.fromkeys(missing + found)))

    def _objections(self, check: Check) -> Iterator[Reason]:
        if check.status == "proven":
            return
        name = check.name if check.name in CHECK_NAMES else "unrecognised_checks"
        text = f"{name} {'failed' if check.status == 'failed' else 'is unknown'}"
        text += f": {check.detail}" if check.detail else ""
        if check.status == "failed" and name in BLOCKING:
            yield Reason(name, text)
            return
        changes = [f"remove {name} from required_proven"] if name in self.required_proven else []
        if check.status == "failed":
            changes += [] if self.allow_caution else ["set allow_caution to true"]
        elif name not in self.tolerated_unknowns:
            changes.append(f"add {name} to tolerated_unknowns")
        if changes:
            yield Reason(name, text, " and ".join(changes))
