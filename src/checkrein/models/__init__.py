"""Models: a table of providers, one module per wire dialect, and the mock."""
