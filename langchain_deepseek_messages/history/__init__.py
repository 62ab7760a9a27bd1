"""Shortens a history without losing the prompt cache.

A history is split into rounds: a request, or a reply with its tool results. Whole rounds are
dropped, many at a time, so that the prompt's start seldom changes. Compaction uses the same rounds.
"""

from ._prune import prune_summarized
from ._trim import trim_in_steps

__all__ = ["prune_summarized", "trim_in_steps"]
