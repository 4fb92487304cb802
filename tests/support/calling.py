"""Makes calls through a real run."""

from checkrein import Agent, Mock, ToolFinished


def finished(result):
    return [event for event in result.events if isinstance(event, ToolFinished)]


async def make_calls(tools, *turns, **settings):
    """The `ToolFinished` events of a run in which the model makes these calls, one turn each."""
    return finished(await Agent(Mock([*turns, "Done."]), tools=tools, **settings).run("Go."))
