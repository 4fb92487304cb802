"""MCP servers and A2A agents as a toolset, with the gate, the pins and the sessions behind it."""
