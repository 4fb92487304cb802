"""MCP servers as tools, on the official SDK. Only `settings` and `login` can be imported without loading it."""

import logging

# With no handler, Python would print the SDK's tracebacks, and the server's raw text in them.
logging.getLogger("mcp.client").addHandler(logging.NullHandler())
