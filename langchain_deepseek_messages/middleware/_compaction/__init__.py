"""Compaction: the model sees a summary in place of the older part of a long thread.

On each call of the model, `middleware` reads the thread's `record`, which says what is summarized
and what is cut. If the request is too large, the `compactor` cuts huge results and asks for a
`summary`. The thread's own messages never change.
"""

from .middleware import CompactionMiddleware

__all__ = ["CompactionMiddleware"]
