"""The built-in tools. Each is offered only when it is named."""
