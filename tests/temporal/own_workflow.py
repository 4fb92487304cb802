from temporalio import workflow

from checkrein.temporal import run_agent


@workflow.defn
class Order:
    @workflow.run
    async def run(self, prompt: str, queue: str) -> str:
        return (await run_agent("shop", prompt, task_queue=queue)).text
