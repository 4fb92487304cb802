"""`checkrein demo`: a scripted model drives the real loop against a real MCP server."""
