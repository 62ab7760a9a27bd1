"""A clock that jumps ahead whenever the test has nothing to do but wait."""

import asyncio
import math
import selectors
import time

from langchain_deepseek_messages._http.timers import Scheduler

_PACKAGE = "langchain_deepseek_messages"


class Clock:
    """Stands in for time in one thread: for sleeps, event loops and the package's timers."""

    def __init__(self, monkeypatch):
        self.elapsed = 0.0
        self._start, self._wall_start = time.monotonic(), time.time()
        self._scheduler = Scheduler()
        self._scheduler.ensure_running = lambda: None
        for module in ("_http.timers", "_account.queue"):
            monkeypatch.setattr(f"{_PACKAGE}.{module}.scheduler", self._scheduler)
        monkeypatch.setattr(time, "monotonic", lambda: self._start + self.elapsed)
        monkeypatch.setattr(time, "time", lambda: self._wall_start + self.elapsed)
        monkeypatch.setattr(time, "sleep", self.advance)
        monkeypatch.setattr(asyncio.BaseEventLoop, "run_in_executor", _run_at_once)
        monkeypatch.setattr(selectors.DefaultSelector, "select", self._jumping_select())

    def set_date(self, moment):
        self._wall_start = moment.timestamp() - self.elapsed

    def advance(self, seconds):
        until = self.elapsed + seconds
        while self.elapsed < until:
            self._jump(until - self.elapsed)

    def _jump(self, longest):
        seconds = min(longest, self._scheduler.next_due() - time.monotonic())
        assert seconds < math.inf, "Everything waits, and nothing is due."
        self.elapsed += max(seconds, 1e-6)
        self._scheduler.run_due()

    def _jumping_select(self):
        real_select = selectors.DefaultSelector.select

        def select(selector, timeout=None):
            events = real_select(selector, 0)
            if not events and timeout != 0:
                self._jump(math.inf if timeout is None else timeout)
            return events

        return select


def _run_at_once(loop, executor, function, *arguments):
    future = loop.create_future()
    try:
        future.set_result(function(*arguments))
    except Exception as error:
        future.set_exception(error)
    return future
