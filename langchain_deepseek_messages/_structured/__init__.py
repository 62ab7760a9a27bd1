"""Structured output, which is a forced tool call whose arguments we validate.

A `Target` turns the caller's schema into a tool, and that tool's arguments into the caller's value.
An `AnswerCheck` goes with the model's call, so that an invalid answer is corrected there and never
reaches an LLM cache. The runnable then takes the value out of the reply.
"""
