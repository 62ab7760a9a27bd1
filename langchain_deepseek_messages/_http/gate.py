"""A queue in which requests wait their turn, shared by threads and event loops."""

import heapq
import itertools
import threading
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from .limits import LearnedLimit
from .timers import Timer

_TICK_SECONDS = 0.25
_OPENING_WINDOW = 256
_LEND_AFTER_SECONDS = 1.0
_ABANDONED_SECONDS = 5.0  # longer, so that a slow reader in a busy gate keeps its slot
_UNCLAIMED_SECONDS = 30.0
_FORGET_AFTER_SECONDS = 60.0
_REST_EVERY_SECONDS = 15.0
REST_SECONDS = 1.0

_arrivals = itertools.count()


class Ticket:
    """One request's place at a gate. It keeps its place in the order if it must queue again."""

    def __init__(self, timeout: float) -> None:
        self.order = next(_arrivals)
        self.timeout = timeout
        self.wake: Callable[[], object] | None = None  # set while it is queued
        self.queued_at = 0.0
        self.unclaimed_since: float | None = None  # admitted, but its call has not run since
        self.with_caller_since: float | None = None  # its reply is waiting for the caller's code
        self.sent_order: int | None = None  # None between polls
        self.is_polling = False  # it has had a 429, and keeps its slot to try again
        self.is_probe = self.was_limited = self.must_rest = self.skipped_queue = False

    def may_have_displaced(self, rejected: "Ticket") -> bool:
        """Say whether the service may be working on this request, having turned another away."""
        if not self.is_polling:
            return True
        # A poll is likely to get a 429 too, unless it has outlasted a later request.
        return self.sent_order is not None and self.sent_order < (rejected.sent_order or 0)

    def note_sent(self) -> None:
        self.sent_order = next(_arrivals)


class Gate:
    """Admits requests in order, up to a limit that is fixed or learned."""

    def __init__(self, cap: int | None = None) -> None:
        self.cap = cap
        self.moved_at = monotonic()
        """When a request that holds a slot last made progress."""
        self.lock = threading.RLock()  # re-entrant, as the collector may close a flow at any time
        self._limit = LearnedLimit()
        self._holders: set[Ticket] = set()
        self._unanswered: set[Ticket] = set()
        self._window = _OPENING_WINDOW
        self._queue: list[tuple[int, int, Ticket]] = []
        self._alarm: Timer | None = None
        self._rested_at = self._used_at = self.moved_at

    @property
    def limit(self) -> int | None:
        learned = self._limit.value
        return min(learned, self.cap) if learned and self.cap else learned or self.cap

    @property
    def in_flight(self) -> int:
        return len(self._holders)

    def holds(self, ticket: Ticket) -> bool:
        return ticket in self._holders

    def has_company(self, rejected: Ticket) -> bool:
        with self.lock:
            others = self._holders - {rejected}
        return any(other.may_have_displaced(rejected) for other in others)

    def try_enter(self, ticket: Ticket) -> bool:
        with self.lock:
            if not self._holders and monotonic() - self._used_at > _FORGET_AFTER_SECONDS:
                self._limit = LearnedLimit()
            if self._queue or not self._has_room():
                return False
            self.admit(ticket)
            return True

    def admit(self, ticket: Ticket) -> None:
        """Give a ticket a slot, whether or not there is room."""
        with self.lock:
            self._holders.add(ticket)
            self._unanswered.add(ticket)
            ticket.is_polling = ticket.skipped_queue = False
            ticket.was_limited = self._limit.share is not None
            ticket.is_probe = self._limit.take_probe()

    def enqueue(self, ticket: Ticket, wake: Callable[[], object]) -> None:
        """Call `wake` once the ticket has a slot, or the queue has stood still for too long."""
        with self.lock:
            ticket.wake, ticket.queued_at = wake, monotonic()
            heapq.heappush(self._queue, (ticket.order, next(_arrivals), ticket))
            self._admit_waiting()
            self._keep_ticking()

    def answered(self, ticket: Ticket) -> None:
        """Note that the service has accepted the ticket's request."""
        with self.lock:
            was_probe, self.moved_at = ticket.is_probe, monotonic()
            ticket.is_polling = False
            self._settle(ticket)
            self._limit.note_answer(was_probe=was_probe, calls_are_waiting=bool(self._queue))
            self._admit_waiting()

    def lower(self, ticket: Ticket, named: int | None) -> None:
        """Note that the service has turned the ticket's request away."""
        with self.lock:
            self._settle(ticket)
            self._limit.lower(len(self._holders), named, was_limited=ticket.was_limited)

    def leave(self, ticket: Ticket) -> None:
        """Give up a slot, or a place in the queue."""
        with self.lock:
            ticket.wake, self._used_at = None, monotonic()
            self._settle(ticket)
            self._holders.discard(ticket)
            self._admit_waiting()

    def _settle(self, ticket: Ticket) -> None:
        self._unanswered.discard(ticket)
        if ticket.is_probe:
            ticket.is_probe = False
            self._limit.end_probe()

    def _has_room(self) -> bool:
        limit = self.limit
        if limit is None:  # a batch of thousands must not all be sent before the first 429 is read
            return len(self._unanswered) < self._window
        return len(self._holders) < limit

    def _admit_waiting(self) -> None:
        while self._queue and (self._queue[0][2].wake is None or self._has_room()):
            ticket = heapq.heappop(self._queue)[2]
            if ticket.wake is not None:
                self.admit(ticket)
                ticket.unclaimed_since, ticket.must_rest = monotonic(), self._is_time_to_rest()
                self._wake(ticket)

    def _is_time_to_rest(self) -> bool:
        """Leave a slot empty now and then, or a worker that has none might never get one."""
        if self._limit.share is None or monotonic() - self._rested_at < _REST_EVERY_SECONDS:
            return False
        self._rested_at = monotonic()
        return True

    def _wake(self, ticket: Ticket) -> None:
        wake, ticket.wake = ticket.wake, None
        with suppress(RuntimeError):  # its event loop has closed
            if wake is not None:
                wake()
            return
        self._settle(ticket)
        self._holders.discard(ticket)

    def _keep_ticking(self) -> None:
        if self._queue and self._alarm is None:
            self._alarm = Timer(_TICK_SECONDS, self._tick)

    def _tick(self) -> None:
        with self.lock:
            self._alarm, now = None, monotonic()
            if all(ticket.unclaimed_since is None for ticket in self._holders):
                self._window += _OPENING_WINDOW  # some hosts answer only with the first token
            self._lend_abandoned_slots(now)
            if now - self.moved_at > _LEND_AFTER_SECONDS:
                self._lend_idle_slots(now)
                self._end_long_waits(now)
            self._admit_waiting()
            self._keep_ticking()
            if not self._queue:
                self._window = _OPENING_WINDOW

    def _lend_abandoned_slots(self, now: float) -> None:
        for ticket in list(self._holders):
            if now - (ticket.with_caller_since or now) > _ABANDONED_SECONDS:
                self._holders.discard(ticket)

    def _lend_idle_slots(self, now: float) -> None:
        """Stop counting streams that nobody is reading: their readers may be in the queue."""
        idle = [
            ticket.with_caller_since is not None
            or now - (ticket.unclaimed_since or now) > _UNCLAIMED_SECONDS
            for ticket in self._holders
        ]
        if all(idle):
            self._holders.clear()
            self._unanswered.clear()
            self.moved_at = now

    def _end_long_waits(self, now: float) -> None:
        for _, _, ticket in list(self._queue):
            if now - max(self.moved_at, ticket.queued_at) > ticket.timeout + _LEND_AFTER_SECONDS:
                self._wake(ticket)
