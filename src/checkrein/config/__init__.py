"""Turns keywords and agent files into an agent's frozen configuration."""
