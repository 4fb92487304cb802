"""What a run tells the outside: OpenTelemetry spans and metrics, and lines of the standard log."""
