"""Timers for blocking code, all served by one thread that lives only while some are set."""

import threading
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from .._support.forking import after_fork

_LONGEST_NAP_SECONDS = 1.0


class Timer:
    """Calls a function after some seconds, in another thread, unless it is cancelled first."""

    __slots__ = ("action", "due")

    def __init__(self, seconds: float, action: Callable[[], object]) -> None:
        self.due = monotonic() + seconds
        self.action = action
        _clock.add(self)

    def cancel(self) -> bool:
        """Return False if it is too late."""
        return _clock.alarms.pop(self, False)


class _Clock:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.alarms: dict[Timer, bool] = {}  # whoever pops an alarm decides its fate
        self._changed = threading.Condition()
        self._wakes_at: float | None = None  # None while there is no thread

    def add(self, alarm: Timer) -> None:
        with self._changed:
            self.alarms[alarm] = True
            if self._wakes_at is None:
                self._wakes_at = 0.0
                threading.Thread(target=self._run, name="deepseek-alarms", daemon=True).start()
            elif alarm.due < self._wakes_at:
                self._changed.notify()

    def _run(self) -> None:
        while self._nap():
            now = monotonic()
            for alarm in self.alarms.copy():
                if alarm.due <= now and alarm.cancel():
                    with suppress(Exception):  # the other alarms depend on this thread
                        alarm.action()

    def _nap(self) -> bool:
        """Wait for the next alarm. Return False, and so end the thread, if there is none."""
        with self._changed:
            soonest = min((alarm.due for alarm in self.alarms.copy()), default=float("inf"))
            self._wakes_at = min(soonest, monotonic() + _LONGEST_NAP_SECONDS)
            self._changed.wait(self._wakes_at - monotonic())
            if self.alarms:
                return True
            self._wakes_at = None
            return False


_clock = _Clock()
after_fork(_clock.reset)
