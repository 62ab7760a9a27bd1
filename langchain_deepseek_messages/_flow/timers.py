"""Timers for blocking code, all served by one thread that lives only while some are set.

There is no lock for an interrupt to leave held. Whoever pops a timer decides its fate, so even a
second thread, which a race can start, does no harm.
"""

import math
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from .._support.forking import after_fork

_LONGEST_WAIT_SECONDS = 1.0


class Timer:
    """Calls a function after some seconds, in another thread, unless it is cancelled first."""

    __slots__ = ("action", "due")

    def __init__(self, seconds: float, action: Callable[[], object]) -> None:
        self.due = time.monotonic() + seconds
        self.action = action
        scheduler.add(self)

    def cancel(self) -> bool:
        """Return False if it is too late."""
        return scheduler.pending.pop(self, False)


class Scheduler:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.pending: dict[Timer, bool] = {}
        self._wake_ups: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._wakes_at = math.inf
        self._thread: threading.Thread | None = None

    def add(self, timer: Timer) -> None:
        self.pending[timer] = True
        if timer.due < self._wakes_at:
            self._wake_ups.put(None)
        self.ensure_running()

    def ensure_running(self) -> None:
        if self._thread is None:
            thread = threading.Thread(target=self._run, name="deepseek-timers", daemon=True)
            with suppress(RuntimeError):  # no thread is to be had now; the next timer asks again
                thread.start()

    def next_due(self) -> float:
        return min((timer.due for timer in self.pending.copy()), default=math.inf)

    def run_due(self) -> None:
        now = time.monotonic()
        for timer in self.pending.copy():
            if timer.due <= now and timer.cancel():
                with suppress(Exception):  # the other timers depend on this thread
                    timer.action()

    def _run(self) -> None:
        # Made here, since one from before gevent patched the process would block all its greenlets.
        self._wake_ups = queue.SimpleQueue()
        # Only a running thread says that there is one, so no interrupt can leave that untrue.
        self._thread = this_thread = threading.current_thread()
        while self._thread is this_thread:
            if self._wait() or self.pending:
                self.run_due()
            else:
                self._thread = None
        self._wake_ups.put(None)  # in case it took one that was meant for its successor
        if self.pending:
            self.ensure_running()

    def _wait(self) -> bool:
        """Wait for the next timer, and return True if a new one cut the wait short."""
        self._wakes_at = math.inf  # or a timer that is added meanwhile could be overslept
        self._wakes_at = until = min(self.next_due(), time.monotonic() + _LONGEST_WAIT_SECONDS)
        try:
            self._wake_ups.get(timeout=max(0.0, until - time.monotonic()))
        except queue.Empty:
            return False
        return True


scheduler = Scheduler()
after_fork(scheduler.reset)
