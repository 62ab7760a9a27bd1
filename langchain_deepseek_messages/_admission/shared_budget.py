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
import threading
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakValueDictionary

from .._flow.steps import Flow, Signal, WaitFor
from .._flow.timers import Timer
from .._support.reporting import logger
from ..errors import DeepSeekError, SpendStoreError
from .budget import Budget, Claim, Limit
from .ticket import Ticket

if TYPE_CHECKING:
    from .database import Database, LockedBudget

LEASE_SECONDS = 60.0
DATABASE_SECONDS = 15.0
_RENEW_SECONDS = LEASE_SECONDS / 4
_RETRY_SECONDS = 2.0


class Totals(NamedTuple):
    spent: float = 0.0
    reserved: float = 0.0
    progressed_at: float = 0.0
    """When a request last made progress, by the wall clock."""


class SharedBudget(Budget):
    """This process's part in one name's budget. `spent` and `reserved` are its own."""

    def __init__(self, database: "Database", name: str, currency: str) -> None:
        super().__init__()
        self.rank = name, database.address
        """Its place in an order that is the same for every worker."""
        self._database = database
        self._name = name
        self._currency = currency
        self._process = os.getpid()
        self._gates: WeakValueDictionary[Budget, _Gate] = WeakValueDictionary()
        self._others = Totals()
        self._spent_before: float | None = None  # by this process, before this object was made
        self._stored = (0.0, 0.0)  # `spent` and `reserved`, as last written
        self._stored_at = time.monotonic()

        self._syncing_since: float | None = None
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
        if failure := (yield from self.refresh()):
            raise failure
        self.check(Claim(0.0, *limit))

    def gate_inside(self, outer: Budget) -> Budget:
        with self.lock:
            return self._gates.get(outer) or self._gates.setdefault(outer, _Gate(self))

    def refresh(self) -> Flow[DeepSeekError | None]:
        """Wait for a sync, and return its failure, if any."""
        with self.lock:
            self._listeners.add(signal := Signal())
            self._sync_soon()
        has_synced = yield from WaitFor(signal, DATABASE_SECONDS)
        return copy.copy(self._failure) if has_synced else _no_answer()

    def flush(self) -> Flow[DeepSeekError | None]:
        return (yield from self.refresh()) if self.spent != self._stored[0] else None

    @property
    def _total_spent(self) -> float:
        return self._others.spent + (self._spent_before or 0.0) + self.spent

    @property
    def _total_reserved(self) -> float:
        return self._others.reserved + self.reserved

    def _admit_waiting(self) -> None:
        if self.waiting or self._has_news():
            self._sync_soon()

    def _wake(self, ticket: Ticket) -> None:
        self._uncommitted[ticket] = None
        self._sync_soon()

    def _has_news(self) -> bool:
        is_lease_old = time.monotonic() - self._stored_at >= _RENEW_SECONDS
        return (self.spent, self.reserved) != self._stored or (bool(self.holders) and is_lease_old)

    def _sync_soon(self) -> None:
        """Start the thread. This never waits for the database, so a cancelled call can do it."""
        self._is_sync_due = True
        is_forked_copy = self._process != os.getpid()  # which must not write its parent's row
        if self._syncing_since is not None or is_forked_copy:
            return
        self._syncing_since = time.monotonic()
        try:
            # No daemon, so that a process stores its last charges before it exits.
            threading.Thread(target=self._run_syncs, name="deepseek-spend", daemon=False).start()
        except RuntimeError:
            self._syncing_since = None
            self._fail(SpendStoreError("No thread could be started for the spend store."))

    def _run_syncs(self) -> None:
        while self._begin_sync():
            try:
                self._sync()
            except DeepSeekError as error:
                self._fail(error)
            except Exception as error:  # the waiters must hear of it, whatever it is
                self._fail(SpendStoreError(f"The spend store raised {type(error).__name__}."))

    def _begin_sync(self) -> bool:
        with self.lock:
            self._syncing_since = time.monotonic() if self._is_sync_due else None
            self._set_alarm()
            return self._is_sync_due

    def _sync(self) -> None:
        with self._database.locked(self._name, self._currency) as budget, self.lock:
            self._admit_against(budget)
            self._is_sync_due = False
            written = self.spent, self.reserved
            admitted = list(self._uncommitted)
            listeners = set(self._listeners)
        with self.lock:
            self._failure = None
            if budget.update:
                self._stored = written
                self._stored_at = time.monotonic()
            for ticket in filter(self._uncommitted.__contains__, admitted):
                del self._uncommitted[ticket]
                super()._wake(ticket)
            self._notify(listeners)
            self._is_sync_due = self._is_sync_due or self._has_news()

    def _admit_against(self, budget: "LockedBudget") -> None:
        """Admit what fits beside the other workers, and say what this worker's row must hold."""
        clock_offset = time.time() - time.monotonic()
        if self._spent_before is None:
            self._spent_before = budget.own_spent
        self._others = budget.others
        # Other workers report their progress late, and a killed one holds on until its lease ends.
        excused_until = budget.others.progressed_at - clock_offset + LEASE_SECONDS
        self.excused_until = max(self.excused_until, excused_until)
        super()._admit_waiting()
        if self._has_news():
            self._note_progress_of_holders()
            spent = self._spent_before + self.spent
            budget.update = Totals(spent, self.reserved, self.moved_at + clock_offset)

    def _fail(self, failure: DeepSeekError) -> None:
        """Refuse the waiting requests. If the database is down, those with no limit may go."""
        with self.lock:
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
        """Come back to give up on a sync, to store what could not be stored, or to renew."""
        if self._alarm:
            self._alarm.cancel()
        self._alarm = None
        if self._syncing_since is not None:
            self._alarm = Timer(DATABASE_SECONDS, self._ring)
        elif isinstance(self._failure, SpendStoreError) and self._has_news():
            self._alarm = Timer(_RETRY_SECONDS, self._ring)
        elif self.holders:
            self._alarm = Timer(self._stored_at + _RENEW_SECONDS - time.monotonic(), self._ring)

    def _ring(self) -> None:
        with self.lock:
            if self._syncing_since is None:
                self._sync_soon()
            elif time.monotonic() - self._syncing_since >= DATABASE_SECONDS:
                self._fail(_no_answer())
                self._set_alarm()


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


def in_order(nested: Mapping[Budget, Limit]) -> dict[Budget, Limit]:
    """Put budgets, given outermost first, in the order in which a request takes them (rule 1).

    That is innermost first, so that one tenant's queue holds up no other tenant. But names can be
    nested either way round, which would deadlock. So shared budgets are taken last, by name, and
    each leaves a gate in its place.
    """
    local: dict[Budget, Limit] = {}
    shared: list[SharedBudget] = []
    outer: Budget | None = None
    for budget, limit in nested.items():
        if not isinstance(budget, SharedBudget):
            local[outer := budget] = limit
            continue
        shared.append(budget)
        if outer is None:
            outer = budget
        else:
            local[outer := budget.gate_inside(outer)] = limit
    shared.sort(key=lambda budget: budget.rank)
    return dict(reversed(local.items())) | {budget: nested[budget] for budget in shared}


def _no_answer() -> SpendStoreError:
    return SpendStoreError(f"The spend store's database gave no answer in {DATABASE_SECONDS:g} s.")
