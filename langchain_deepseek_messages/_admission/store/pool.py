"""A few threads that run all of a worker's transactions, in the order in which they were asked for.

Every transaction has an outcome in bounded time, even if its thread is stuck where no time-out
reaches, as in the `pool_pre_ping` of a user's engine. The threads live only while there is work.
"""

import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from ..._flow.steps import Flow, Signal, WaitFor
from ..._flow.timers import Timer, scheduler
from ...errors import DeepSeekError, SpendStoreError

T = TypeVar("T")

_ANSWER_SECONDS = 15.0
_WATCH_SECONDS = 0.5
_MAX_REPLACED_THREADS = 16


@dataclass(eq=False)
class _Transaction:
    run: Callable[[], object]
    report: Callable[[DeepSeekError | None], object]
    asked_at: float
    began_at: float = math.inf


class TransactionPool:
    def __init__(self, size: int) -> None:
        self._size = size
        self._lock = threading.RLock()  # re-entrant, as the collector may close a flow at any time
        self._waiting: OrderedDict[_Transaction, None] = OrderedDict()
        self._running: set[_Transaction] = set()
        self._overdue: set[_Transaction] = set()  # given up, but still running
        self._threads = 0
        self._answered_at = 0.0
        self._timer: Timer | None = None

    def submit(
        self, run: Callable[[], object], report: Callable[[DeepSeekError | None], object]
    ) -> None:
        """Have a thread call `run`. `report` is called once, with the failure if there is one."""
        transaction = _Transaction(run, report, time.monotonic())
        with self._lock:
            self._waiting[transaction] = None
            self._keep_watching()
        if not self._add_thread():
            self._give_up(transaction, "The spend store could not start a thread.")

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
            with self._lock:
                is_awaited = transaction in self._running
                self._running.discard(transaction)
                self._overdue.discard(transaction)
                if failure is None:
                    self._answered_at = time.monotonic()
            if is_awaited:
                transaction.report(failure)

    def _take_next(self) -> _Transaction | None:
        with self._lock:
            if not self._waiting or self._threads > self._most_threads:
                self._threads -= 1
                return None
            transaction, _ = self._waiting.popitem(last=False)
            transaction.began_at = time.monotonic()
            self._running.add(transaction)
            return transaction

    def _keep_watching(self) -> None:
        if self._timer is None and (self._waiting or self._running):
            self._timer = Timer(_WATCH_SECONDS, self._watch)

    def _watch(self) -> None:
        """Give up on the transactions that are late, and replace their threads."""
        with self._lock:
            self._timer = None
            self._keep_watching()
            late = list(filter(self._is_late, [*self._running, *self._waiting]))
        text = f"The spend store's database gave no answer in {_ANSWER_SECONDS:g} s."
        for transaction in late:
            self._give_up(transaction, text)
        self._add_thread()

    def _is_late(self, transaction: _Transaction) -> bool:
        """Time in the queue is not counted while the database answers others."""
        moved_at = min(self._answered_at, transaction.began_at)
        return time.monotonic() - max(transaction.asked_at, moved_at) >= _ANSWER_SECONDS

    def _give_up(self, transaction: _Transaction, reason: str) -> None:
        with self._lock:
            if transaction in self._running:
                self._running.remove(transaction)
                self._overdue.add(transaction)
            elif transaction in self._waiting:
                del self._waiting[transaction]
            else:
                return  # it has just ended
        transaction.report(SpendStoreError(reason))


def wait_for_report(signal: Signal) -> Flow[None]:
    """Wait for a signal that a transaction's report sets. The pool's timer bounds the wait."""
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
