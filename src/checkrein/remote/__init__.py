"""What MCP servers and A2A agents have in common: how they are described, reached, gated and pinned."""
