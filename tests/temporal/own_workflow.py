from temporalio import workflow

from checkrein.temporal import run_agent


@workflow.defn
class Order:
    @workflow.run
    async def run(self, agent: str, prompt: str, queue: str) -> str:
        outcome = await run_agent(agent, prompt, task_queue=queue)
        return outcome.text or outcome.status
