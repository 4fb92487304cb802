"""The journal: a run's events in SQLite or PostgreSQL, as its checkpoint, its audit trail and a test fixture."""
