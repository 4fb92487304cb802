"""Tools, toolsets, and the run context that they are given."""
