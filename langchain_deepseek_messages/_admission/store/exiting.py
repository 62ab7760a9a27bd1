"""Holds up the end of the process, for a bounded time, while it has totals that are not stored.

A thread that is no daemon does that. `atexit` would not: a child of `multiprocessing` skips it, and
Python 3.12 starts no thread once it has begun.
"""

import threading
import time
from typing import Protocol

_LAST_ATTEMPT_SECONDS = 10.0
_POLL_SECONDS = 0.05


class Debtor(Protocol):
    def log_unstored(self) -> None: ...


class ExitGuard:
    def __init__(self) -> None:
        self._lock = threading.RLock()  # re-entrant, as the collector may close a flow at any time
        self._debtors: set[Debtor] = set()
        self._is_guarding = False

    def hold(self, debtor: Debtor) -> None:
        """Keep the process alive for a budget, which goes on trying to store its totals."""
        with self._lock:
            self._debtors.add(debtor)
            if self._is_guarding:
                return
            self._is_guarding = True
        try:
            threading.Thread(target=self._guard, name="deepseek-spend-exit", daemon=False).start()
        except RuntimeError:
            self._give_up()

    def release(self, debtor: Debtor) -> None:
        with self._lock:
            self._debtors.discard(debtor)

    def _guard(self) -> None:
        running_at = time.monotonic()
        while time.monotonic() - running_at < _LAST_ATTEMPT_SECONDS:
            time.sleep(_POLL_SECONDS)
            if threading.main_thread().is_alive():
                running_at = time.monotonic()
            with self._lock:
                if not self._debtors:
                    self._is_guarding = False
                    return
        self._give_up()

    def _give_up(self) -> None:
        with self._lock:
            debtors, self._debtors = self._debtors, set()
            self._is_guarding = False
        for debtor in debtors:
            debtor.log_unstored()
