from checkrein import Agent, Mock
from tests.support.calling import finished


async def test_a_secret_in_the_system_prompt_does_not_reach_the_model_and_its_mark_is_not_passed_on():
    used = []

    def unlock(code: str) -> str:
        used.append(code)
        return "Open."

    model = Mock([lambda request: Mock.call("unlock", code=request.system.split()[-1]), lambda request: request.system])
    agent = Agent(model, system="The code is violet-teapot-7", secrets=["violet-teapot-7"], tools=[unlock])
    result = await agent.run("Unlock.")
    assert (used, finished(result)[0].outcome, result.output) == ([], "not_run", "The code is [redacted]")
