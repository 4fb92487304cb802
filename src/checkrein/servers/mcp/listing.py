"""Lists a session's tools, again and again. A page that has not changed is recognised, and not validated anew."""

from contextvars import ContextVar
from typing import Any

import mcp_types as types
from mcp import Client

from ..lock import canonical

MOST_TOOLS = 10_000
_UNCHANGED = "checkrein/unchanged"
_is_ours = ContextVar("is_ours", default=False)  # The SDK also lists tools, and needs the whole answer.


class Catalog:
    """A server's tools at one time."""

    def __init__(self, listed: list[types.Tool]) -> None:
        self.listed = listed
        self.tools = {tool.name: tool for tool in listed}
        self._definitions: dict[str, Any] = {}

    def definition(self, name: str) -> Any:
        """All that says what a tool does; not its icons or metadata. None if there is no such tool."""
        if name in self.tools and name not in self._definitions:
            fields = {"title", "description", "input_schema", "output_schema", "annotations"}
            dumped = self.tools[name].model_dump(mode="json", by_alias=True, exclude_none=True, include=fields)
            self._definitions[name] = canonical(dumped)
        return self._definitions.get(name)


class Listing:
    def __init__(self) -> None:
        self._raw: dict[str | None, tuple[Any, Any]] = {}
        self._pages: dict[str | None, types.ListToolsResult] = {}

    async def middleware(self, message: Any, call_next: Any) -> dict[str, Any]:
        result: dict[str, Any] = await call_next(message)
        if message.method != "tools/list":
            return result
        cursor, raw = message.params.get("cursor"), (result.get("tools"), result.get("nextCursor"))
        if cursor in self._pages and self._raw[cursor] == raw:
            # With a cursor the SDK takes this for a part of the list, and keeps what it knows of each tool.
            return result | {"tools": [], "nextCursor": _UNCHANGED} if _is_ours.get() else result
        self._raw[cursor] = raw
        self._pages.pop(cursor, None)
        return result

    async def tools(self, client: Client) -> list[types.Tool]:
        tools: list[types.Tool] = []
        cursor: str | None = None
        seen: set[str | None] = set()
        while cursor not in seen:
            seen.add(cursor)
            page = await self._page(client, cursor)
            tools += page.tools
            if max(len(tools), len(seen)) > MOST_TOOLS:
                raise ValueError(f"it lists more than {MOST_TOOLS:,} tools or pages")
            cursor = page.next_cursor or None
        for gone in self._raw.keys() - seen:  # Some servers make new cursors for each listing.
            del self._raw[gone]
            self._pages.pop(gone, None)
        return tools

    async def _page(self, client: Client, cursor: str | None) -> types.ListToolsResult:
        token = _is_ours.set(True)
        try:
            page = await client.list_tools(cursor=cursor)
        finally:
            _is_ours.reset(token)
        if page.next_cursor != _UNCHANGED:
            self._pages[cursor] = page
        return self._pages[cursor]
