"""MCP servers as tools, on the official SDK. Only `settings` can be imported without loading it."""
