"""Structured output: a forced tool call, whose arguments we validate."""
