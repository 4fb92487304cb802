"""What an answer must be before it is handed back: complete, of the right type, and past every guardrail."""
