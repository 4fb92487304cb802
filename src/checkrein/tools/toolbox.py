"""Gives every tool on offer a name that is its own and that every provider takes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ..errors import SetupError
from ..providers.portable import digest, portable_name
from .base import Tool


def name_tools(tools: Sequence[Tool], reserved: Sequence[str] = ()) -> dict[str, Tool]:
    """Servers' tools that clash are all qualified by their server, so none shadows another."""
    uses = Counter([*reserved, *(portable_name(tool.name) for tool in tools)])
    names = [
        portable_name(f"{tool.server}_{tool.name}" if tool.server and uses[portable_name(tool.name)] > 1 else tool.name)
        for tool in tools
    ]
    uses = Counter(names)
    named: dict[str, Tool] = {}
    for tool, name in zip(tools, names, strict=True):
        if tool.server and uses[name] > 1:  # Names that differ only in characters that had to be replaced.
            name = portable_name(f"{name}_{digest(f'{tool.server}/{tool.name}', 6)}")
        if name in named or name in reserved:
            raise SetupError(f"Two tools are named {name!r}. Rename one with tool(function, name=...).")
        named[name] = tool if name == tool.name else replace(tool, name=name)
    return named
