"""Shortens the history of a chain or a plain graph without losing the prompt cache.

A history is split into rounds: a request, or a reply with its tool results. Whole rounds are
dropped, many at a time, so that the prompt's start seldom changes. Compaction uses the same rounds.
"""

from ._trim import trim_in_steps

__all__ = ["trim_in_steps"]
