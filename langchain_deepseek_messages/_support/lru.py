"""A bounded cache that threads can share, and whose values expire."""

import math
import threading
import time
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, NamedTuple, TypeVar

from .forking import after_fork

V = TypeVar("V")

_lock = threading.RLock()  # one for all caches, so that a forked child has only one to renew


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


after_fork(_renew_lock)


class _Item(NamedTuple, Generic[V]):
    value: V
    weight: int
    expires_at: float


class LruCache(Generic[V]):
    """Forgets a value after `seconds`, and the least recently used beyond a total weight."""

    def __init__(self, capacity: int, seconds: float = math.inf) -> None:
        self._capacity = capacity
        self._seconds = seconds
        self._entries: OrderedDict[Hashable, _Item[V]] = OrderedDict()
        self._weight = 0

    def get(self, key: Hashable) -> V | None:
        with _lock:
            entry = self._entries.get(key)
            if entry is None or entry.expires_at <= time.monotonic():
                self.discard(key)
                return None
            self._entries.move_to_end(key)
            return entry.value

    def put(self, key: Hashable, value: V, weight: int = 1, seconds: float | None = None) -> None:
        with _lock:
            self.discard(key)
            expires_at = time.monotonic() + (seconds or self._seconds)
            self._entries[key] = _Item(value, weight, expires_at)
            self._weight += weight
            while self._weight > self._capacity:
                self.discard(next(iter(self._entries)))

    def discard_expired(self) -> None:
        with _lock:
            now = time.monotonic()
            for key in [key for key, entry in self._entries.items() if entry.expires_at <= now]:
                self.discard(key)

    def discard(self, key: Hashable) -> None:
        with _lock:
            if entry := self._entries.pop(key, None):
                self._weight -= entry.weight
