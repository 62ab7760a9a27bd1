"""A queue in which requests wait their turn, shared by threads and event loops.

Calls go in order, but a call that the reader of one of our streams makes goes first. The limit is
passed only to end a deadlock, in which every slot is held by a call that cannot go on.
"""

import heapq
import threading
import time
from typing import Generic

from .._flow.signals import IsBlocking, Signal, WaitFor
from .._flow.steps import Flow
from .._http.timers import Timer, scheduler
from .deadlocks import Deadlocks, S
from .slot import Grant, Slot, State, next_order

_TICK_SECONDS = 0.25
_TIMER_CHECK_SECONDS = 10.0
STANDSTILL_SECONDS = 1.0


class Queue(Generic[S]):
    """Admits requests while there is room. A subclass says what room is."""

    def __init__(self) -> None:
        self.moved_at = time.monotonic()
        """When a request last made progress. A transient failure is none."""
        self.lock = threading.RLock()  # re-entrant, as the collector may close a flow at any time
        self._holders: set[Slot] = set()
        self._waiting: list[tuple[bool, int, int, Signal, S]] = []  # a heap
        self._deadlocks = Deadlocks(self._holders)
        self._timer: Timer | None = None

    @property
    def in_flight(self) -> int:
        return len(self._holders)

    def try_enter(self, slot: S) -> bool:
        with self.lock:
            if self._waiting or self._is_paused or not self._has_room(slot):
                return False
            slot.move_to(State.READY)
            self._admit(slot, self._grant(was_queued=False))
            return True

    def wait(self, slot: S) -> Flow[bool]:
        """Wait for a slot. Return False if the queue has stood still for too long."""
        held_up = self._deadlocks.held_up_by_caller(is_blocking=(yield from IsBlocking()))
        try:
            self._enqueue(slot, held_up)
            while not (yield from WaitFor(slot.signal, _TIMER_CHECK_SECONDS)):
                scheduler.ensure_running()
        finally:
            for holder in held_up:
                holder.waiters.discard(slot)
        if slot.state is not State.ADMITTED:
            return False
        slot.move_to(State.READY)
        return True

    def leave(self, slot: S) -> None:
        """Give up a slot, or a place in the queue."""
        with self.lock:
            self._remove(slot)
            self.admit_waiting()

    def admit_waiting(self) -> None:
        with self.lock:
            while self._waiting:
                is_ordinary, _, _, signal, slot = self._waiting[0]
                if signal is not slot.signal or slot.state is not State.QUEUED:  # it has left
                    heapq.heappop(self._waiting)
                elif self._is_paused:
                    return
                elif self._has_room(slot):
                    self._wake(slot, self._grant(was_queued=True))
                elif not is_ordinary and self._deadlocks.is_certain():
                    self._wake(slot, Grant.TO_END_DEADLOCK)
                else:
                    return

    @property
    def _is_paused(self) -> bool:
        return False

    def _has_room(self, slot: S) -> bool:
        raise NotImplementedError

    def _grant(self, *, was_queued: bool) -> Grant:
        return Grant.WITHIN_LIMIT

    def is_overdue(self, slot: S) -> bool:
        return False

    def _admit(self, slot: S, grant: Grant) -> None:
        slot.grant, slot.is_polling = grant, False
        self._holders.add(slot)

    def _remove(self, slot: S) -> None:
        slot.move_to(State.OUTSIDE)
        self._holders.discard(slot)

    def _enqueue(self, slot: S, held_up: list[Slot]) -> None:
        with self.lock:
            for holder in held_up:
                holder.waiters.add(slot)
            slot.move_to(State.QUEUED)
            slot.signal, slot.waiting_since = Signal(), slot.waiting_since or slot.since
            entry = not held_up, slot.order, next_order(), slot.signal, slot
            heapq.heappush(self._waiting, entry)
            self.admit_waiting()
            self._keep_ticking()

    def _wake(self, slot: S, grant: Grant) -> None:
        slot.move_to(State.ADMITTED)
        self._admit(slot, grant)
        if not slot.signal.set():
            self._remove(slot)

    def _keep_ticking(self) -> None:
        if self._waiting and self._timer is None:
            self._timer = Timer(_TICK_SECONDS, self._tick)

    def _tick(self) -> None:
        with self.lock:
            self._timer, now = None, time.monotonic()
            self.admit_waiting()
            if now - self.moved_at > STANDSTILL_SECONDS:
                self._end_standstill(now)
            self._keep_ticking()

    def _end_standstill(self, now: float) -> None:
        queued = [entry[-1] for entry in self._waiting if entry[-1].state is State.QUEUED]
        if not self._is_paused and (slot := self._deadlocks.suspect(queued, now)):
            self._wake(slot, Grant.TO_END_DEADLOCK)
            return
        for slot in queued:
            if slot.state is State.QUEUED and self.is_overdue(slot):
                self._remove(slot)
                slot.signal.set()
