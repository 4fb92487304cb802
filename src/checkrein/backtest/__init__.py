"""Runs today's rules over the calls in a journal, with no model, server or tool."""
