"""A clock that jumps ahead whenever the test has nothing to do but wait."""

import asyncio
import math
import selectors
import sys
import threading
import time
from contextlib import suppress
from queue import SimpleQueue
from types import SimpleNamespace

from langchain_deepseek_messages._flow.timers import Scheduler

_PACKAGE = "langchain_deepseek_messages"


class Clock:
    """Stands in for time: for sleeps, event loops, the package's timers and a `Pool`'s threads."""

    def __init__(self, monkeypatch):
        self.elapsed = 0.0
        self._start, self._wall_start = time.monotonic(), time.time()
        self._scheduler = Scheduler()
        self._scheduler.ensure_running = lambda: None
        for name, module in list(sys.modules.items()):
            if name.startswith(_PACKAGE) and "scheduler" in vars(module):
                monkeypatch.setattr(module, "scheduler", self._scheduler)
        monkeypatch.setattr(f"{_PACKAGE}._flow.steps.threading", SimpleNamespace(Event=_event))
        monkeypatch.setattr(time, "monotonic", lambda: self._start + self.elapsed)
        monkeypatch.setattr(time, "time", lambda: self._wall_start + self.elapsed)
        monkeypatch.setattr(time, "sleep", self._sleep)
        monkeypatch.setattr(asyncio.BaseEventLoop, "run_in_executor", _run_at_once)
        monkeypatch.setattr(selectors.DefaultSelector, "select", self._jumping_select())

    def set_date(self, moment):
        self._wall_start = moment.timestamp() - self.elapsed

    def advance(self, seconds):
        until = self.elapsed + seconds
        while self.elapsed < until:
            self._jump(until - self.elapsed)

    def _sleep(self, seconds):
        if isinstance(threading.current_thread(), _Worker):
            _WorkerEvent().wait(seconds)
        else:
            self.advance(seconds)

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


class Pool:
    """Real threads that take turns with the event loop, so that the clock can serve them too."""

    def __init__(self, size):
        self._workers = [_Worker() for _ in range(size)]
        self._idle = asyncio.LifoQueue()  # as in anyio, which makes jobs share threads
        for worker in self._workers:
            worker.start()
            self._idle.put_nowait(worker)

    async def run(self, function, *arguments):
        worker = await self._idle.get()
        kind, value = worker.resume((function, arguments))
        while kind == "wait":
            event, seconds = value
            with suppress(TimeoutError):
                await asyncio.wait_for(event.wait(), seconds)
            kind, value = worker.resume(None)
        self._idle.put_nowait(worker)
        if kind == "raise":
            raise value
        return value

    def close(self):
        for worker in self._workers:
            worker.inbox.put(None)


class _Worker(threading.Thread):
    def __init__(self):
        super().__init__(daemon=True)
        self.inbox, self.outbox = SimpleQueue(), SimpleQueue()

    def resume(self, job):
        """Block the event loop until this thread has finished its job, or waits."""
        self.inbox.put(job)
        return self.outbox.get()

    def run(self):
        while job := self.inbox.get():
            function, arguments = job
            try:
                outcome = "return", function(*arguments)
            except Exception as error:
                outcome = "raise", error
            self.outbox.put(outcome)


class _WorkerEvent:
    def __init__(self):
        self._event = asyncio.Event()
        self.set = self._event.set

    def wait(self, seconds):
        worker = threading.current_thread()
        worker.outbox.put(("wait", (self._event, seconds)))
        worker.inbox.get()
        return self._event.is_set()


def _event():
    return _WorkerEvent() if isinstance(threading.current_thread(), _Worker) else threading.Event()


def _run_at_once(loop, executor, function, *arguments):
    future = loop.create_future()
    try:
        future.set_result(function(*arguments))
    except Exception as error:
        future.set_exception(error)
    return future
