"""Rules on tool calls: as users describe them, and what they make of a call. Nothing here does I/O."""
