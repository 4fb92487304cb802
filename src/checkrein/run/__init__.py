"""A run: the loop, the fold of its events, and the door that every call passes."""
