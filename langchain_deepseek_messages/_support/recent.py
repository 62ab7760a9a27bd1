"""A bounded memory that threads can share."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

from .forking import after_fork

V = TypeVar("V")


class Recent(Generic[V]):
    """Forgets the least recently used values once their weights pass the capacity."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._start_empty()
        after_fork(self._recover)  # another thread may be mid-change at a fork

    def _start_empty(self) -> None:
        self._entries: OrderedDict[Hashable, tuple[V, int]] = OrderedDict()
        self._weight = 0
        self._lock = threading.Lock()

    def _recover(self) -> None:
        if self._lock.locked():
            self._start_empty()

    def get(self, key: Hashable) -> V | None:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: Hashable, value: V, weight: int = 1) -> None:
        with self._lock:
            if key in self._entries:
                self._weight -= self._entries.pop(key)[1]
            self._entries[key] = value, weight
            self._weight += weight
            while self._weight > self._capacity:
                self._weight -= self._entries.popitem(last=False)[1][1]
