"""Reads servers' instructions back out of a saved run's system prompt."""

import re
from collections.abc import Iterable


def instructions_in(system: str | None, servers: Iterable[str]) -> dict[str, str]:
    """The instructions that the model was shown, by the server's name."""
    quoted = "The server {} says [^\n]*\n<server-instructions>\n(.*?)\n</server-instructions>"
    found = {name: re.search(quoted.format(re.escape(repr(name))), system or "", re.DOTALL) for name in servers}
    return {name: match[1] for name, match in found.items() if match}
