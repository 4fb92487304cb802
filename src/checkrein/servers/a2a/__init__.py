"""A2A agents as tools, on the official SDK. Only `settings` can be imported without loading it."""
