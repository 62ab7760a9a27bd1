"""Compaction: the model sees a summary in place of the older part of a long thread.

On each call of the model, `middleware` reads the thread's record, which says what is left out (see
`history/_compacted/`). The `window` measures what remains. While that is above the `limits`, the
`compactor` applies the `policy`, and asks for a `summary`. `requests` builds what it sends. The
thread's own messages never change.
"""

from .middleware import CompactionMiddleware

__all__ = ["CompactionMiddleware"]
