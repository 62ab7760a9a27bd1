"""A few threads that run all of a worker's transactions, in the order in which they were asked for.

Every transaction has an outcome in bounded time, even if its thread is stuck where no time-out
reaches, as in the `pool_pre_ping` of a user's engine. The threads live only while there is work.
"""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from ..._flow.steps import Flow, Signal, WaitFor
from ..._flow.timers import Timer, scheduler
from ...errors import DeepSeekError, SpendStoreError

T = TypeVar("T")

_ANSWER_SECONDS = 15.0
_MAX_REPLACED_THREADS = 16


@dataclass(eq=False)
class _Transaction:
    run: Callable[[], object]
    report: Callable[[DeepSeekError | None], object]
    asked_at: float
    began_at: float | None = None
    has_ended: bool = False
    timer: Timer | None = None


class TransactionPool:
    def __init__(self, size: int) -> None:
        self._size = size
        self._lock = threading.RLock()  # re-entrant, as the collector may close a flow at any time
        self._waiting: OrderedDict[_Transaction, None] = OrderedDict()
        self._overdue: set[_Transaction] = set()  # given up, but still running
        self._threads = 0
        self._answered_at = 0.0

    def submit(
        self, run: Callable[[], object], report: Callable[[DeepSeekError | None], object]
    ) -> None:
        """Have a thread call `run`. `report` is called once, with the failure if there is one."""
        transaction = _Transaction(run, report, time.monotonic())
        with self._lock:
            self._waiting[transaction] = None
        if self._add_thread():
            self._watch(transaction)
        else:
            self._end(transaction, SpendStoreError("The spend store could not start a thread."))

    def result_of(self, run: Callable[[], T]) -> Flow[T]:
        """Have a thread call `run`, and wait for its result."""
        results: list[T] = []
        failures: list[DeepSeekError] = []
        ended = Signal()

        def report(failure: DeepSeekError | None) -> None:
            if failure:
                failures.append(failure)
            ended.set()

        self.submit(lambda: results.append(run()), report)
        yield from wait_for_report(ended)
        if failures:
            raise failures.pop()
        return results.pop()

    @property
    def _most_threads(self) -> int:
        return self._size + min(len(self._overdue), _MAX_REPLACED_THREADS)

    def _add_thread(self) -> bool:
        """Start a thread if one is wanted. Return False if there is none to do the work."""
        with self._lock:
            if not self._waiting or self._threads >= self._most_threads:
                return True
            self._threads += 1
        try:
            threading.Thread(target=self._work, name="deepseek-spend", daemon=True).start()
        except RuntimeError:
            with self._lock:
                self._threads -= 1
                return self._threads > 0
        return True

    def _work(self) -> None:
        while transaction := self._take_next():
            failure = _failure_of(transaction.run)
            if failure is None:
                self._answered_at = time.monotonic()
            self._end(transaction, failure)
            with self._lock:
                self._overdue.discard(transaction)

    def _take_next(self) -> _Transaction | None:
        with self._lock:
            if not self._waiting or self._threads > self._most_threads:
                self._threads -= 1
                return None
            transaction, _ = self._waiting.popitem(last=False)
            transaction.began_at = time.monotonic()
            return transaction

    def _watch(self, transaction: _Transaction) -> None:
        """Give up on a transaction that is late. Time in a queue that moves is not counted."""
        with self._lock:
            if transaction.has_ended:
                return
            now = time.monotonic()
            moved_at = min(self._answered_at, transaction.began_at or now)
            if (left := max(transaction.asked_at, moved_at) + _ANSWER_SECONDS - now) > 0:
                transaction.timer = Timer(left, partial(self._watch, transaction))
                return
            if transaction.began_at:
                self._overdue.add(transaction)
            self._waiting.pop(transaction, None)
        text = f"The spend store's database gave no answer in {_ANSWER_SECONDS:g} s."
        self._end(transaction, SpendStoreError(text))
        self._add_thread()

    def _end(self, transaction: _Transaction, failure: DeepSeekError | None) -> None:
        with self._lock:
            if transaction.has_ended:
                return
            transaction.has_ended = True
            self._waiting.pop(transaction, None)
            timer, transaction.timer = transaction.timer, None
        if timer:
            timer.cancel()
        transaction.report(failure)


def wait_for_report(signal: Signal) -> Flow[None]:
    """Wait for a signal that a transaction's report sets. The pool's timers bound the wait."""
    while not (yield from WaitFor(signal, _ANSWER_SECONDS)):
        scheduler.ensure_running()


def _failure_of(run: Callable[[], object]) -> DeepSeekError | None:
    try:
        run()
    except DeepSeekError as error:
        return error
    except Exception as error:  # the waiters must hear of it, whatever it is
        return SpendStoreError(f"The spend store raised {type(error).__name__}.")
    return None
