"""The executor with a run's context and tools, and no agent, model or loop."""

import subprocess
import sys

from checkrein import Hooks, Message, ModelResponded, RunContext, RunStarted, ToolCall, ToolFinished, Usage, tool
from checkrein.executor.approval import Approver
from checkrein.executor.executor import Executor
from checkrein.executor.hooks import HookChain
from checkrein.state.recorder import Recorder
from checkrein.tools.function import function_tool
from checkrein.tools.toolset import ToolRegistry
from checkrein.types.messages import user_message


async def execute(function, *calls, on_approval=None, hooks=()):
    """The events that follow a reply with these calls, each a name and its arguments."""
    calls = tuple(ToolCall(f"call_{number}", *call) for number, call in enumerate(calls, 1))
    recorder = Recorder("alone")
    recorder.note(RunStarted("alone", "none", user_message("Go.")))
    recorder.note(ModelResponded(Message("assistant", calls), "tool_calls", Usage(), None))
    run = RunContext(context={"customer": 7}, deps="shop", recorder=recorder, approver=Approver(on_approval))
    made = function_tool(function)
    await Executor(run, ToolRegistry({made.name: made}), hooks=HookChain.of(hooks)).execute(calls)
    return recorder.state.events[2:]


async def test_only_a_call_that_is_offered_and_valid_is_made(add):
    events = await execute(add, ("add", {"a": 1, "b": 2}), ("add", {"a": "x"}), ("subtract", {}))
    outcomes = {it.call_id: it.outcome for it in events if isinstance(it, ToolFinished)}
    assert (outcomes, add.calls) == ({"call_1": "ok", "call_2": "not_run", "call_3": "not_run"}, [(1, 2)])


async def test_a_call_passes_hooks_then_approval_and_its_intent_is_recorded_before_its_result():
    class Cap(Hooks):
        def before_call(self, run, call):
            return {"amount": 100}

    def refund(run: RunContext, amount: int) -> str:
        return f"{run.deps} paid {amount} to {run.context['customer']}."

    events = await execute(
        tool(refund, ask=True),
        ("refund", {"amount": 500}),
        on_approval=lambda request: request.arguments["amount"] == 100,
        hooks=[Cap()],
    )
    assert [type(it).__name__ for it in events] == [
        "ApprovalRequested",
        "ApprovalDecided",
        "ToolStarted",
        "ToolFinished",
    ]
    assert events[-1].text == "shop paid 100 to 7."


def test_importing_it_loads_nothing_of_the_loop_the_journal_or_the_servers():
    above = tuple(f"checkrein.{name}" for name in ("loop", "agent", "journal", "servers"))
    code = f"import sys, checkrein.executor.executor; print([it for it in sys.modules if it.startswith({above})])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
