"""Files: reading those that people hand us, and writing ours."""
