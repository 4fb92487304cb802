"""What the rules make of one call. Deny beats ask, and a rule that cannot decide denies."""

import copy
import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from .._base.concurrency import call_user_code
from ..tools.context import RunContext
from ..types.messages import ToolCall
from .facts import Facts
from .rule import Rule

log = logging.getLogger("checkrein")


class Objection(NamedTuple):
    action: Literal["ask", "deny"]
    rule: str
    """The rule, in words."""
    reason: str


async def objection_to(facts: Facts, rules: Sequence[Rule], run: RunContext, call: ToolCall) -> Objection | None:
    """The first denial, or else all the reasons to ask as one."""
    asks: list[Objection] = []
    scope = None
    for rule in rules:
        try:
            if expression := rule.expression:
                applies = expression.holds(scope := scope or facts.scope)
            else:
                applies, scope = await _ask_function(rule, facts, replace(run, call=call)), None
        except Exception as error:
            # The exception's own text may hold what the model must not see.
            log.warning("The rule on %s (%s) could not decide.", facts.tool.name, rule.condition, exc_info=True)
            cause = f"{type(error).__name__}" if callable(rule.when) else "a value is missing or of the wrong type"
            return Objection(
                "deny", rule.condition, f"A rule could not be checked ({cause}). {rule.reason or ''}".strip()
            )
        if applies and rule.then == "deny":
            return Objection("deny", rule.condition, rule.reason or "A rule forbids it.")
        if applies:
            asks.append(Objection("ask", rule.condition, rule.reason or f"A rule asks about it ({rule.condition})."))
    return all_of(asks)


def all_of(asks: Sequence[Objection]) -> Objection | None:
    if not asks:
        return None
    return Objection("ask", "; ".join(it.rule for it in asks), " ".join(dict.fromkeys(it.reason for it in asks)))


async def _ask_function(rule: Rule, facts: Facts, run: RunContext) -> bool:
    if not callable(rule.when):
        return True
    answer = await call_user_code(rule.when, copy.deepcopy(facts.call), run)
    if answer is None:  # Most likely a `return` is missing.
        raise TypeError("A rule's function must return True or False.")
    return bool(answer)
