"""The executor's step that applies the rules."""

import asyncio
import dataclasses
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from itertools import groupby
from typing import Any

from msgspec.structs import replace

from ..rules.expressions import Scope
from ..rules.facts import Facts, as_taken, calls_made, names_of, unremembered, validated_arguments
from ..rules.rule import BaseRule, Rule, reads_calls
from ..rules.verdict import Objection, all_of, objection_to
from ..state.state import State
from ..tools.base import Tool
from ..tools.context import RunContext
from ..tools.toolset import ToolRegistry
from ..types.events import RuleApplied
from ..types.messages import ToolCall
from .approval import Approver


class Rules:
    """The rules that bind one run: its agent's, and those of the runs above it."""

    def __init__(
        self,
        rules: Sequence[tuple[BaseRule, RunContext]],
        run: RunContext,
        tools: ToolRegistry,
        *,
        remembers_calls: bool = False,
    ) -> None:
        """Each rule comes with the run of the agent that set it, from the top down."""
        assert run.recorder
        self._rules = [rule for rule, _ in rules]
        self._owners = {id(rule): owner for rule, owner in rules if owner is not run}
        self._run, self._recorder, self._tools = run, run.recorder, tools.tools
        self._remembers_calls = remembers_calls
        self._by_tool: dict[tuple[str, type], list[Any]] = {}
        self._scope = Scope()
        self._reads_calls = reads_calls(self._rules)

    def on[R: BaseRule](self, tool: Tool, kind: type[R]) -> list[R]:
        """Those of this kind that bind the tool."""
        if (tool.name, kind) not in self._by_tool:
            names = names_of(tool)
            self._by_tool[tool.name, kind] = [it for it in self._rules if isinstance(it, kind) and it.binds(names)]
        return self._by_tool[tool.name, kind]

    def in_order(self, call: ToolCall, earlier: Sequence[asyncio.Task[None]]) -> AbstractAsyncContextManager[None]:
        """Around a call. If a rule on it reads `calls`, it waits its turn, or two at once could each miss the other."""
        tool = self._tools.get(call.name)
        must_wait = tool and self._reads_calls and reads_calls(self.on(tool, Rule))
        return self._after(earlier, tool) if tool and must_wait else nullcontext()

    @asynccontextmanager
    async def _after(self, earlier: Sequence[asyncio.Task[None]], tool: Tool) -> AsyncIterator[None]:
        if earlier:
            await asyncio.wait(earlier)
        async with nullcontext() if tool.delegates else self._recorder.shared.in_order:
            yield

    def facts(self, tool: Tool, call: ToolCall) -> Facts:
        recorder, tools = self._recorder, self._tools

        def earlier_calls() -> list[dict[str, object]]:
            started_before = (state for one in recorder.payers if one.outer for state in one.outer.states)
            tops = (*(one.state for one in recorder.payers), *started_before)
            states = dict.fromkeys(state for top in tops for state in unremembered(top))
            results = any(it.expression and it.expression.reads_results for it in self.on(tool, Rule))
            return calls_made(states, tools, but=(recorder.state, call.id), results=results)

        validated = replace(call, arguments=validated_arguments(tool, call.arguments))
        return Facts(tool, validated, self._run.context, recorder.state.labels_seen_by(call.id), earlier_calls)

    async def objection_to(self, tool: Tool, call: ToolCall) -> Objection | None:
        """It is recorded, unless it only repeats why a person was asked."""
        if not (rules := self.on(tool, Rule)):
            return None
        facts = self.facts(tool, call)
        facts.run_scope = self._scope
        found = (
            await self._by_each_owner(facts, rules, call)
            if self._owners
            else await objection_to(facts, rules, self._run, call)
        )
        if found and (found.action == "deny" or call.id not in self._recorder.state.waiting.asked):
            self._recorder.note(RuleApplied(call.id, call.name, found.action, found.rule, found.reason))
        return found

    async def _by_each_owner(self, facts: Facts, rules: Sequence[Rule], call: ToolCall) -> Objection | None:
        """A rule goes by its own agent's context and deps, whatever those below were given."""
        asks = []
        for owner, own in groupby(rules, lambda rule: self._owners.get(id(rule), self._run)):
            seen = dataclasses.replace(facts, context=owner.context, run_scope=Scope())
            as_owner = dataclasses.replace(self._run, context=owner.context, deps=owner.deps)
            if found := await objection_to(seen, list(own), as_owner, call):
                if found.action == "deny":
                    return found
                asks.append(found)
        return all_of(asks)

    def approver_for(self, tool: Tool) -> Approver | None:
        """That of the highest agent that may ask about the tool, since one below could approve anything."""
        first = next((rule for rule in self.on(tool, BaseRule) if rule.then == "ask"), None)
        return self._owners.get(id(first), self._run).approver

    def remembered(self, call: ToolCall, started: Sequence[State]) -> tuple[dict[str, Any], ...]:
        """For later rules: the call as its tool took it, then those of its sub-agent or of runs that it `started`."""
        if not (self._remembers_calls and (tool := self._tools.get(call.name))):
            return ()
        child = self._recorder.state.children.get(f"{self._recorder.id}/{call.id}")
        below = [state for top in (*started, *filter(None, [child])) for state in unremembered(top)]
        return (as_taken(call.name, call.arguments, tool), *calls_made(below, {}))
