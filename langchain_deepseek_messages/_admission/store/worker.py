"""One process's part in a spend store. A forked child makes a new one, with rows of its own."""

import os
import threading
from typing import get_args
from weakref import WeakValueDictionary

from sqlalchemy import Engine

from ..._flow.steps import Flow
from ...catalog import Currency
from .database import Database
from .engine import open_engine
from .exiting import ExitGuard
from .pool import TransactionPool
from .shared_budget import SharedBudget


class Worker:
    def __init__(self, engine: Engine) -> None:
        self._database = Database(engine)
        self._pool = TransactionPool(self._database.transactions_at_once)
        self._exit_guard = ExitGuard()
        self._budgets: WeakValueDictionary[tuple[str, str], SharedBudget] = WeakValueDictionary()
        self._lock = threading.RLock()

    def budget(self, name: str, currency: Currency) -> SharedBudget:
        with self._lock:
            budget = self._budgets.get((name, currency))
            if budget is None:
                budget = SharedBudget(name, currency, self._database, self._pool, self._exit_guard)
                self._budgets[name, currency] = budget
            return budget

    def total(self, name: str) -> Flow[float]:
        for currency in get_args(Currency):
            if budget := self._budgets.get((name, currency)):
                yield from budget.flush()  # a call that was cancelled has not waited for that
        return (yield from self._pool.result_of(lambda: self._database.total(name)))


class Workers:
    """Gives each process that uses an engine its one `Worker`.

    That is made at its first use, and so after any patching of `threading` by gevent.
    """

    def __init__(self, url_or_engine: object) -> None:
        self._engine = open_engine(url_or_engine)
        self._process = os.getpid()
        self._worker: Worker | None = None
        # A lock for each process, since a fork may copy the parent's while it is held.
        self._locks: dict[int, threading.RLock] = {}

    def current(self) -> Worker:
        process = os.getpid()
        with self._locks.setdefault(process, threading.RLock()):
            if self._process != process:
                self._engine.dispose(close=False)  # its connections are the parent's
                self._worker, self._process = None, process
            if self._worker is None:
                self._worker = Worker(self._engine)
            return self._worker
