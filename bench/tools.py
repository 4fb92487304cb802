"""The twenty tools that every contender offers. They are async, which spares every library a thread per call."""

from collections.abc import Awaitable, Callable
from typing import Any, Literal

from .script import TOOL_NAMES, nouns, result

Tool = Callable[..., Awaitable[str]]

executed: list[tuple[str, dict[str, Any]]] = []


def _tools_on(noun: str) -> list[Tool]:
    async def get(number: int, detailed: bool = False) -> str:
        """Fetch one NOUN.

        Args:
            number: The NOUN's number.
            detailed: Whether to include its history.
        """
        executed.append((f"get_{noun}", {"number": number, "detailed": detailed}))
        return result(number)

    async def search(query: str, page: int, order: Literal["newest", "oldest"] = "oldest") -> str:
        """Find each NOUN that matches some words.

        Args:
            query: The words to look for.
            page: The page of matches to return.
            order: Which matches come first.
        """
        executed.append((f"search_{noun}", {"query": query, "page": page, "order": order}))
        return result(page)

    async def update(number: int, note: str, amount: float | None = None) -> str:
        """Add a note to one NOUN.

        Args:
            number: The NOUN's number.
            note: The text to add.
            amount: A new amount in dollars, if it has changed.
        """
        executed.append((f"update_{noun}", {"number": number, "note": note, "amount": amount}))
        return result(number)

    async def tag(number: int, tags: list[str]) -> str:
        """Replace the tags of one NOUN.

        Args:
            number: The NOUN's number.
            tags: The new tags.
        """
        executed.append((f"tag_{noun}", {"number": number, "tags": tags}))
        return result(number)

    tools: list[Tool] = [get, search, update, tag]
    for tool in tools:
        tool.__name__ = tool.__qualname__ = f"{tool.__name__}_{noun}"
        tool.__doc__ = str(tool.__doc__).replace("NOUN", noun)
    return tools


def tools_for(count: int) -> list[Tool]:
    return [tool for noun in nouns(count) for tool in _tools_on(noun)]


TOOLS = tools_for(len(TOOL_NAMES))
