"""What every layer may use: errors, concurrency, files, secrets, text and JSON Schema."""
