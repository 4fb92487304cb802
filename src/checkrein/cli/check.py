"""`checkrein check`."""

from pathlib import Path

from .._base.text import escape_controls
from ..models.providers import key_from_environment, split_model
from ..tools.base import Tool
from .loading import lacks_a_model, load_for_inspection

_LONGEST_SUMMARY = 80


def check_file(file: Path) -> None:
    agent, undecided = load_for_inspection(file), lacks_a_model(file)
    settings = agent.settings
    tools = agent.offered_tools_sync()
    lines = [f"{file} is valid.", f"Model: {'the first with a key; none is set here' if undecided else agent.model}"]
    if agent.model != "mock" and not (settings.api_key or settings.base_url):
        provider, _ = split_model(agent.model)
        if provider.hosted and not key_from_environment(provider):
            lines[-1] += f" (set {provider.key_variables[0]} to run it)"
    lines.append(f"Tools: {len(tools) or 'none'}")
    width = max((len(tool.name) for tool in tools), default=0)
    for tool in tools:
        summary = tool.description.strip().partition("\n")[0][:_LONGEST_SUMMARY]
        marks = [tool.server, "asks" if tool.ask else None] if isinstance(tool, Tool) else []
        lines.append(f"  {tool.name:{width}}  {''.join(f'[{mark}] ' for mark in marks if mark)}{summary}".rstrip())
    print(escape_controls("\n".join(lines)))
