"""The loop: its steps, its limits, sub-agents, and resuming."""
