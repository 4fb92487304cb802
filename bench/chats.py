"""What opening a saved chat and making its next send costs as the chat grows: `python -m bench.chats [JOURNAL]`."""

import asyncio
import statistics
import sys
import tempfile
import time
import uuid

from checkrein import Agent
from checkrein.types.checkpoint import SENDS_PER_CHECKPOINT

PROMPT = "Where is my order? It should have come on Monday."


async def measure(journal: str, window: int | None) -> None:
    async with Agent("mock", journal=journal, context_window=window) as agent:
        chat, sent = await agent.open_chat(uuid.uuid4().hex), 0
        for sends in (100, 2000):
            for _ in range(sends - sent):
                await chat.send(PROMPT)
            began, times = time.perf_counter(), []
            for _ in range(4 * SENDS_PER_CHECKPOINT):
                before = time.process_time()
                await (await agent.open_chat(chat.id)).send(PROMPT)
                times.append(time.process_time() - before)
            sent, wall = sends + len(times), (time.perf_counter() - began) / len(times)
            print(
                f"window {window}, {sends} sends: {statistics.mean(times) * 1000:.1f} ms of CPU, {wall * 1000:.1f} ms"
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for tokens in (None, 4000):
            asyncio.run(measure(sys.argv[1] if sys.argv[1:] else f"{folder}/runs.db", tokens))
