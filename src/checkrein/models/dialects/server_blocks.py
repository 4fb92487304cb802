"""Pairs the blocks of Anthropic's server tools, since it refuses a call, result or citation that stands alone."""

from typing import Any

Json = dict[str, Any]


class ServerBlocks:
    """A run can end while a turn is paused, and a rejected answer leaves the history. Either can split a pair."""

    def __init__(self, left_out: frozenset[str] = frozenset()) -> None:
        self._left_out = left_out
        self._sources: set[str] = set()
        self.waiting: set[str] = set()
        """Calls whose results have not come yet."""
        self.abandoned: set[str] = set()
        """Calls whose results will never come."""
        self.container: str | None = None
        """Where the code of the unfinished turn runs."""

    def keeps(self, block: Json) -> bool:
        """Note a block, and say whether it goes into the request."""
        if block.get("type") == "container":
            self.container = block.get("id")
            return False
        if call := block.get("tool_use_id"):
            if str(call) not in self.waiting:
                return False
            self.waiting.remove(str(call))
            if isinstance(found := block.get("content"), list):
                self._sources |= {str(one.get("url")) for one in found if isinstance(one, dict)}
        elif str(block.get("type")).endswith("tool_use"):
            if str(block.get("id")) in self._left_out:
                return False
            self.waiting.add(str(block.get("id")))
        return True

    def end_turn(self) -> None:
        self.abandoned |= self.waiting
        self.waiting, self.container = set(), None

    def supported(self, citations: list[Json]) -> list[Json]:
        """The citations whose search results are in the request."""
        return [one for one in citations if one.get("encrypted_index") and one.get("url") in self._sources]
