"""The files that people hand us: agent files, and other programs' MCP settings."""
