"""The loop. Each step starts from the state, and changes it only by recording an event."""

import asyncio
from typing import Any

from ..errors import CheckreinError
from ..events import ModelResponded
from ..result import Result
from .ask import ask_model
from .context import Run
from .door import call_tools


async def execute(run: Run) -> Result[Any]:
    """Take a run from its prompt to its result. However it stops, its last event says so."""
    try:
        await run.record(run.start)
        with run.plan.presenting_errors():
            async with run.plan.pool.hold() as run.connections:
                await drive(run)
    except asyncio.CancelledError:
        run.end("cancelled", "The run was cancelled.")
        raise
    except CheckreinError as error:
        run.end("failed", str(error))
        error.result = run.state.result()
        raise
    except Exception as error:
        run.end("failed", f"{type(error).__name__}: {error}")
        raise
    return run.state.result()


async def drive(run: Run) -> None:
    state, max_turns = run.state, run.plan.settings.max_turns
    while not state.ended:
        if state.proposed_answer:
            judge_answer(run, state.proposed_answer)
        elif state.open_calls:
            await call_tools(run)
        elif state.turns >= max_turns:
            run.end("max_turns_reached", f"The model was called {max_turns} times without finishing. Raise max_turns.")
        else:
            await ask_model(run)


def judge_answer(run: Run, answer: ModelResponded) -> None:
    if answer.finish == "length":
        run.end("truncated", "The reply was cut off at the model's token limit. Raise max_tokens.")
    elif answer.finish == "refusal":
        run.end("refused", "The model or its provider refused to answer.")
    else:
        run.end("natural_completion")
