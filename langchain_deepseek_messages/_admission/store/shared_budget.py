"""A budget that workers share through a database. The rule for money is the same.

Requests queue in their own process, as for any budget. What differs is that they are admitted only
inside a *sync*. That is one transaction, on a background thread, which locks the budget, reads what
other workers have spent and reserved, admits all that fits, and writes this worker's totals.

A sync runs when a request comes or goes, on each tick while any waits, and to renew the lease on
what is reserved. Events during a sync share the next one, so the load does not grow with the queue.
"""

import copy
import math
import os
import sys
import time
from dataclasses import dataclass, field
from functools import partial
from weakref import WeakValueDictionary

from ..._flow.steps import Flow, Signal
from ..._flow.timers import Timer
from ..._support.reporting import logger
from ...errors import DeepSeekError, SpendStoreError
from ..budget import Budget, Claim, Limit
from ..ticket import Ticket
from .database import LEASE_SECONDS, Database, LockedBudget, Totals
from .exiting import ExitGuard
from .pool import TransactionPool, wait_for_report

_RENEW_SECONDS = LEASE_SECONDS / 4
_RETRY_SECONDS = 2.0


@dataclass
class _Sync:
    """What a sync has decided, which takes effect once it is committed."""

    written: Totals | None = None
    admitted: list[Ticket] = field(default_factory=list)
    listeners: set[Signal] = field(default_factory=set)


class SharedBudget(Budget):
    """This process's part in one name's budget. `spent` and `reserved` are its own."""

    def __init__(
        self,
        name: str,
        currency: str,
        database: Database,
        pool: TransactionPool,
        exit_guard: ExitGuard,
    ) -> None:
        super().__init__()
        self.rank = name, database.address
        self._name = name
        self._currency = currency
        self._database = database
        self._pool = pool
        self._exit_guard = exit_guard
        self._process = os.getpid()
        self._gates: WeakValueDictionary[Budget, _Gate] = WeakValueDictionary()

        self._others = Totals()
        self._spent_before: float | None = None  # by this process, before this object was made
        self._stored = Totals()  # `spent` and `reserved`, as last written
        self._stored_at = time.monotonic()

        self._sync: _Sync | None = None
        self._is_sync_due = False
        self._failure: DeepSeekError | None = None
        self._uncommitted: dict[Ticket, None] = {}  # admitted, and to be woken after the commit
        self._listeners: set[Signal] = set()
        self._alarm: Timer | None = None

    def try_enter(self, ticket: Ticket) -> bool:
        return ticket in self.holders

    def check_ahead(self, limit: Limit, *, will_upload: bool) -> Flow[None]:
        if not will_upload or limit.amount == math.inf:
            return  # the first request asks the database anyway
        if failure := (yield from self._refresh()):
            raise failure
        self.check(Claim(0.0, *limit))

    def gate_inside(self, outer: Budget) -> Budget:
        with self.lock:
            return self._gates.get(outer) or self._gates.setdefault(outer, _Gate(self))

    def charge(self, cost: float) -> None:
        with self.lock:
            super().charge(cost)
            if not self.holders:  # or the sync that follows their leaving stores it
                self._admit_waiting()

    def flush(self) -> Flow[DeepSeekError | None]:
        return (yield from self._refresh()) if self.spent != self._stored.spent else None

    def log_unstored(self) -> None:
        if amount := self.spent - self._stored.spent:
            facts = amount, self._currency, self._name
            logger.error("%.6g %s spent under %r is not stored, and is lost at exit", *facts)

    def _refresh(self) -> Flow[DeepSeekError | None]:
        """Wait for a sync, and return its failure, if any."""
        if self._is_forked_copy:
            return None
        with self.lock:
            self._listeners.add(signal := Signal())
            self._sync_soon()
        yield from wait_for_report(signal)
        return copy.copy(self._failure)

    @property
    def _is_forked_copy(self) -> bool:
        """Whether the row is that of the parent process, and so must not be written."""
        return self._process != os.getpid()

    @property
    def _total_spent(self) -> float:
        return self._others.spent + (self._spent_before or 0.0) + self.spent

    @property
    def _total_reserved(self) -> float:
        return self._others.reserved + self.reserved

    def _admit_waiting(self) -> None:
        if self._is_forked_copy:
            return
        if sys.is_finalizing():  # no other thread runs any more
            self.log_unstored()
        elif self._has_news():
            self._exit_guard.hold(self)
            self._sync_soon()
        elif self.waiting:
            self._sync_soon()

    def _wake(self, ticket: Ticket) -> None:
        self._uncommitted[ticket] = None
        self._sync_soon()

    def _keep_ticking(self) -> None:
        if not self._sync:  # or thousands of names would tick while they wait for the pool
            super()._keep_ticking()

    def _has_news(self) -> bool:
        if self.spent != self._stored.spent or self.reserved != self._stored.reserved:
            return True
        return bool(self.holders) and time.monotonic() - self._stored_at >= _RENEW_SECONDS

    def _sync_soon(self) -> None:
        """Ask for a sync. This never waits for the database, so a cancelled call can do it."""
        with self.lock:
            self._is_sync_due = True
            if self._sync or self._is_forked_copy:
                return
            self._sync = sync = _Sync()
            decide = partial(self._decide, sync)
            run = partial(self._database.update, self._name, self._currency, decide)
            self._pool.submit(run, partial(self._end_sync, sync))

    def _decide(self, sync: _Sync, budget: LockedBudget) -> Totals | None:
        """Admit what fits beside the other workers, and return this worker's row if it changes."""
        with self.lock:
            if sync is not self._sync:  # it was given up, and has come back to life
                return None
            if self._spent_before is None:
                self._spent_before = budget.own_spent
            clock_offset = time.time() - time.monotonic()
            self._admit_beside(budget.others, clock_offset)
            self._is_sync_due = False
            sync.admitted, sync.listeners = list(self._uncommitted), set(self._listeners)
            if not self._has_news():
                return None
            self._note_progress_of_holders()
            sync.written = Totals(self.spent, self.reserved)
            # Until the commit is confirmed, the row may hold the old reservation or the new one.
            self._stored = self._stored._replace(reserved=math.nan)
            spent = self._spent_before + self.spent
            return Totals(spent, self.reserved, self.moved_at + clock_offset)

    def _admit_beside(self, others: Totals, clock_offset: float) -> None:
        self._others = others
        # Other workers report their progress late, and a killed one holds on until its lease ends.
        excused_until = others.progressed_at - clock_offset + LEASE_SECONDS
        self.excused_until = max(self.excused_until, excused_until)
        super()._admit_waiting()

    def _end_sync(self, sync: _Sync, failure: DeepSeekError | None) -> None:
        with self.lock:
            if failure:
                self._fail(failure)
            else:
                self._succeed(sync)
            self._sync = None
            if not self._has_news():
                self._exit_guard.release(self)
            self._set_alarm()
            self._keep_ticking()
            if self._is_sync_due:
                self._sync_soon()

    def _succeed(self, sync: _Sync) -> None:
        self._failure = None
        if sync.written:
            self._stored, self._stored_at = sync.written, time.monotonic()
        for ticket in sync.admitted:
            del self._uncommitted[ticket]
            super()._wake(ticket)
        self._notify(sync.listeners)
        self._is_sync_due = self._is_sync_due or self._has_news()

    def _fail(self, failure: DeepSeekError) -> None:
        """Refuse the waiting requests. If the database is down, those with no limit may go."""
        is_down = isinstance(failure, SpendStoreError)
        if is_down and self._failure is None:
            logger.warning("%s", failure)
        self._failure = copy.copy(failure)  # without its traceback, which refers to us
        self._is_sync_due = False
        for ticket in [*self._uncommitted, *self.waiting]:
            claim = self._claims.get(ticket)
            may_go = claim is None or (is_down and claim.limit == math.inf)
            self._end_wait(ticket, None if may_go else copy.copy(failure))
        self._uncommitted.clear()
        self._notify(set(self._listeners))

    def _notify(self, listeners: set[Signal]) -> None:
        self._listeners -= listeners
        for signal in listeners:
            signal.set()

    def _set_alarm(self) -> None:
        """Come back to store what could not be stored, or to renew the lease."""
        if self._alarm:
            self._alarm.cancel()
        self._alarm = None
        if isinstance(self._failure, SpendStoreError) and self._has_news():
            self._alarm = Timer(_RETRY_SECONDS, self._sync_soon)
        elif self.holders:
            renew_in = self._stored_at + _RENEW_SECONDS - time.monotonic()
            self._alarm = Timer(renew_in, self._sync_soon)


class _Gate(Budget):
    """Lets through as many of this worker's requests as a shared budget could take.

    The rest wait here, in the order of nesting, where they hold none of an outer budget's money.
    """

    def __init__(self, budget: SharedBudget) -> None:
        super().__init__()
        self._budget = budget

    def check(self, claim: Claim) -> None:
        """Leave that to the shared budget, which asks the database."""

    @property
    def _total_spent(self) -> float:
        return self._budget._total_spent
