"""The executor's step that applies the rules."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from typing import Any

from msgspec.structs import replace

from ..rules.expressions import Scope
from ..rules.facts import Facts, calls_made, names_of, validated_arguments
from ..rules.rule import BaseRule, Rule, reads_calls
from ..rules.verdict import Objection, objection_to
from ..tools.base import Tool
from ..tools.context import RunContext
from ..tools.toolset import ToolRegistry
from ..types.events import RuleApplied
from ..types.messages import ToolCall


class Rules:
    """The rules that bind one run: its agent's, and those of the runs above it."""

    def __init__(self, rules: Sequence[BaseRule], run: RunContext, tools: ToolRegistry) -> None:
        assert run.recorder
        self._rules, self._run, self._recorder, self._tools = rules, run, run.recorder, tools.tools
        self._by_tool: dict[tuple[str, type], list[Any]] = {}
        self._scope = Scope()
        self._reads_calls = reads_calls(rules)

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
            states = dict.fromkeys(state for one in recorder.payers for state in one.state.with_descendants())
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
        found = await objection_to(facts, rules, self._run, call)
        if found and (found.action == "deny" or call.id not in self._recorder.state.waiting.asked):
            self._recorder.note(RuleApplied(call.id, call.name, found.action, found.rule, found.reason))
        return found
