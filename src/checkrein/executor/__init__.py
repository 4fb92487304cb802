"""The steps that every tool call passes, and the hooks and people that have a say in them."""
