"""Keeps a queue from draining into a service that is down."""

import random
import time

_FIRST_BACKOFF_SECONDS = 0.5
_MAX_BACKOFF_SECONDS = 8.0


def backoff(
    failures: int, first: float = _FIRST_BACKOFF_SECONDS, longest: float = _MAX_BACKOFF_SECONDS
) -> float:
    """Return a jittered wait that doubles with each earlier failure."""
    ceiling = min(first * 2.0 ** min(failures, 10), longest)
    return random.uniform(ceiling / 2, ceiling)


class Outage:
    """Lasts from a transient failure until a probe succeeds. Only probes leave the queue.

    One goes at a time. An older request that succeeds earns another, so a stray failure does not
    slow a batch of long replies.
    """

    def __init__(self) -> None:
        self.probes_due = 1
        self._failed_probes = 0
        self._next_probe_at = 0.0

    @property
    def is_probe_due(self) -> bool:
        return self.probes_due > 0 and time.monotonic() >= self._next_probe_at

    def note_failed_probe(self) -> None:
        now = time.monotonic()
        if now >= self._next_probe_at:  # probes that fail together count once
            self._next_probe_at = now + backoff(self._failed_probes)
            self._failed_probes += 1
