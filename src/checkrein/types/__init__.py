"""The vocabulary: messages, events, results and histories."""
