"""One module for each library, all under one rule.

`connect(url, requests)` builds the agent and its HTTP client, which are kept across runs, and yields a `Start`.
Only `Ask` is timed, except in a cold start. Settings are the library's defaults, but for telemetry, printing, and a
cap on requests that the workload would pass. One that keeps a journal takes its path as the last option, and has
`SAVED`, a query for what it saved.
"""

from collections.abc import Awaitable, Callable

OnDelta = Callable[[str], None]
Ask = Callable[[str, OnDelta], Awaitable[str]]
"""Sends a prompt, reports each piece of text as it is streamed, and returns the library's own final answer."""
Start = Callable[[], Ask]
"""Begins a conversation that has no history."""
