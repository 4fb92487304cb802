"""The journal: a run's events in SQLite, as its checkpoint, its audit trail and a test fixture."""
