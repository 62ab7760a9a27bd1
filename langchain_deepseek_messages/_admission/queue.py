"""A queue in which requests wait for a resource, and give up if nothing progresses (rule 3)."""

import bisect
import threading
import time

from .._flow.steps import Flow, Signal, WaitFor
from .._flow.timers import Timer, scheduler
from .._support.reporting import logger
from ..errors import DeepSeekError, RateLimitError
from . import readers
from .ticket import Resource, State, Ticket

_TICK_SECONDS = 0.25
_TIMER_CHECK_SECONDS = 10.0
_STANDSTILL_SECONDS = 1.0


def _place(ticket: Ticket) -> tuple[bool, int]:
    return not ticket.goes_first, ticket.order


class Queue(Resource):
    """Admits requests while there is room. A subclass says what room is.

    Args:
        unit: What logs and errors call the thing that a request waits for.
    """

    def __init__(self, unit: str) -> None:
        super().__init__()
        self.lock = threading.RLock()  # re-entrant, as the collector may close a flow at any time
        self.waiting: list[Ticket] = []
        self._unit = unit
        self._suspects: set[Ticket] = set()
        self._timer: Timer | None = None

    def try_enter(self, ticket: Ticket) -> bool:
        """Return True if the ticket is a holder already, or can become one without waiting."""
        with self.lock:
            if ticket not in self.holders and not self.waiting and self._has_room(ticket):
                self._add_holder(ticket)
            return ticket in self.holders

    def wait(self, ticket: Ticket) -> Flow[None]:
        """Wait until the ticket is a holder, or raise the reason why it cannot be one."""
        logger.info("Waiting for a %s: %d requests have one", self._unit, len(self.holders))
        held_up = yield from readers.held_up_by(ticket, self, list(self._suspects))
        ticket.signal = signal = Signal()
        self._enqueue(ticket, held_up)
        while not (yield from WaitFor(signal, _TIMER_CHECK_SECONDS)):
            scheduler.ensure_running()
        ticket.signal = None
        ticket.move_to(State.READY)
        if ticket.refusal:
            raise ticket.refusal

    def enter(self, ticket: Ticket) -> Flow[None]:
        if not self.try_enter(ticket):
            yield from self.wait(ticket)

    def leave(self, ticket: Ticket) -> None:
        """Give up what the ticket holds here, or its place in the queue."""
        with self.lock:
            self._dequeue(ticket)
            self._remove_holder(ticket)
            self._admit_waiting()

    def _has_room(self, ticket: Ticket) -> bool:
        raise NotImplementedError

    def _next_with_room(self) -> Ticket | None:
        return self.waiting[0] if self._has_room(self.waiting[0]) else None

    def _add_holder(self, ticket: Ticket) -> None:
        self.holders.add(ticket)
        ticket.held.append(self)

    def _remove_holder(self, ticket: Ticket) -> None:
        if ticket in self.holders:
            self.holders.remove(ticket)
            ticket.held.remove(self)

    def _enqueue(self, ticket: Ticket, held_up: set[Ticket]) -> None:
        with self.lock:
            for other in held_up:
                other.reader_calls += (ticket,)
            ticket.goes_first |= bool(held_up)
            ticket.waiting_for = self
            ticket.move_to(State.WAITING)
            bisect.insort(self.waiting, ticket, key=_place)
            self._admit_waiting()
            self._keep_ticking()

    def _dequeue(self, ticket: Ticket) -> None:
        if ticket.waiting_for is self:
            ticket.waiting_for = None
            self.waiting.pop(bisect.bisect_left(self.waiting, _place(ticket), key=_place))

    def _admit_waiting(self) -> None:
        while self.waiting:
            if ticket := self._next_with_room():
                self._admit(ticket)
            elif self.waiting[0].goes_first and readers.is_deadlocked(self):
                self._admit(self.waiting[0], passes_limit=True)
            else:
                return

    def _admit(self, ticket: Ticket, *, passes_limit: bool = False) -> None:
        self._dequeue(ticket)
        self._add_holder(ticket)
        ticket.has_passed_limit = passes_limit
        ticket.goes_first |= passes_limit  # in its next queue, the same streams are in its way
        ticket.move_to(State.ADMITTED)
        self._wake(ticket)

    def _end_wait(self, ticket: Ticket, refusal: DeepSeekError | None) -> None:
        self._dequeue(ticket)
        ticket.refusal = refusal
        ticket.wake()

    def _wake(self, ticket: Ticket) -> None:
        if not ticket.wake():
            self._remove_holder(ticket)

    def _keep_ticking(self) -> None:
        if self.waiting and self._timer is None:
            self._timer = Timer(_TICK_SECONDS, self._tick)

    def _tick(self) -> None:
        """Do what depends on time alone. This runs only while requests wait."""
        with self.lock:
            self._timer = None
            self._admit_waiting()
            if self.waiting and time.monotonic() - self.moved_at > _STANDSTILL_SECONDS:
                self._end_standstill()
            self._keep_ticking()

    def _end_standstill(self) -> None:
        if call := readers.call_past_unread_streams(self, self.waiting):
            self._suspects = {holder for holder in self.holders if holder.is_suspected}
            self._admit(call, passes_limit=True)
            return
        self._note_progress_of_holders()
        now, still_since = time.monotonic(), max(self.moved_at, self.excused_until)
        for ticket in [t for t in self.waiting if now - max(still_since, t.since) > t.patience]:
            error = RateLimitError(
                f"No {self._unit} came free in {ticket.patience:.0f} s, since the requests ahead "
                "failed or made no progress. Try again, or raise timeout or max_retries."
            )
            self._end_wait(ticket, error)

    def _note_progress_of_holders(self) -> None:
        """A holder also makes progress when it is read, and when the queue that it is in moves.

        So it does while it uploads, since uploads have deadlines of their own.
        """
        for holder in list(self.holders):
            if holder.state is State.WITH_READER:
                self.moved_at = max(self.moved_at, holder.since)
            elif holder.state is State.UPLOADING:
                self.moved_at = time.monotonic()
            elif ahead := holder.waiting_for:
                self.moved_at = max(self.moved_at, ahead.moved_at)
                self.excused_until = max(self.excused_until, ahead.excused_until)
