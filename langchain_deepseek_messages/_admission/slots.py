"""The queue for a slot at the service, whose limit is fixed or learned from 429s."""

import threading
import time

from .queue import Queue
from .ticket import State, Ticket

REST_SECONDS = 1.0
_REST_EVERY_SECONDS = 15.0
_OPENING_WINDOW = 256
_FORGET_AFTER_SECONDS = 60.0

# A trial that fails is a rejected request, so there are several answers for each.
_ANSWERS_BETWEEN_TRIALS = 16
_ANSWERS_AFTER_QUIET = 3
_QUIET_SECONDS = 2.0
_TRUST_NAMED_LIMIT_SECONDS = 30.0


class LearnedLimit:
    """This process's share of a limit that other workers may be using too.

    Each 429 takes one off the share, so a burst ends at the number that got through. To grow, it
    sends one request too many, called a trial. Each trial that is accepted earns two more.
    """

    def __init__(self) -> None:
        self.share: int | None = None
        """None until a 429 has come."""
        self._named: int | None = None
        """The account's whole limit, if a 429 has named it."""
        self._limited: set[Ticket] = set()  # those that were admitted under a share
        self._trials: set[Ticket] = set()
        self._trials_due = 0
        self._answers = 0
        self._lowered_at = 0.0

    @property
    def value(self) -> int | None:
        if self.share is None or self._named is None:
            return self.share
        return min(self.share, self._named)

    def note_admitted(self, ticket: Ticket) -> None:
        if self.share is not None:
            self._limited.add(ticket)
        if self._trials_due:
            self._trials_due -= 1
            self._trials.add(ticket)

    def note_left(self, ticket: Ticket) -> None:
        self._limited.discard(ticket)
        self._trials.discard(ticket)

    def note_rejection(self, ticket: Ticket, in_flight: int, named: int | None) -> None:
        self._named = named or self._named
        share = (self.value if ticket in self._limited else self.share) or in_flight
        self.share = max(1, share - 1)
        self._trials.discard(ticket)
        self._trials_due = 0
        self._answers = 0
        self._lowered_at = time.monotonic()

    def note_answer(self, ticket: Ticket, *, calls_are_waiting: bool) -> None:
        if self.share is None:
            return
        was_trial = ticket in self._trials
        self._trials.discard(ticket)
        self._answers += 1
        quiet_seconds = time.monotonic() - self._lowered_at
        if self._named and quiet_seconds > _TRUST_NAMED_LIMIT_SECONDS:
            self.share = self.value
            self._named = None  # the balance may have been topped up
        is_quiet = quiet_seconds > _QUIET_SECONDS
        needed = _ANSWERS_AFTER_QUIET if is_quiet else _ANSWERS_BETWEEN_TRIALS
        if not calls_are_waiting or self._answers < needed:
            return
        if was_trial:
            self._grow(2)
        elif not self._trials:
            self._grow(1)

    def _grow(self, count: int) -> None:
        before = self.value or 0
        self.share = before + count
        self._trials_due += (self.value or 0) - before


class SlotQueue(Queue):
    """Admits requests up to a cap, or up to the limit that it has learned."""

    def __init__(self, cap: int | None = None, unit: str = "slot") -> None:
        super().__init__(unit)
        self.cap = cap
        self.failing_since: float | None = None
        """The time of the first 5xx or failed connection since a success."""
        self.polling: set[Ticket] = set()
        """The holders that got a 429, and keep their slot to ask again."""
        self._learned = LearnedLimit()
        self._unanswered: set[Ticket] = set()
        self._window = _OPENING_WINDOW
        self._used_at = self.moved_at
        self._rested_at = self.moved_at - REST_SECONDS

    def try_enter(self, ticket: Ticket) -> bool:
        with self.lock:
            if not (self.holders or self.waiting):
                self._start_afresh()
            return super().try_enter(ticket)

    def note_answer(self, ticket: Ticket) -> None:
        """Record that the service has accepted a request, which says nothing of its health."""
        with self.lock:
            self._unanswered.discard(ticket)
            self.polling.discard(ticket)
            self._learned.note_answer(ticket, calls_are_waiting=bool(self.waiting))
            self._admit_waiting()

    def lower_limit(self, ticket: Ticket, named: int | None) -> None:
        """Record a 429, and the limit that it named."""
        with self.lock:
            self._unanswered.discard(ticket)
            self._learned.note_rejection(ticket, len(self.holders), named)

    def _start_afresh(self) -> None:
        self._window = _OPENING_WINDOW
        if time.monotonic() - self._used_at > _FORGET_AFTER_SECONDS:
            self._learned = LearnedLimit()
            self.failing_since = None

    def _has_room(self, ticket: Ticket) -> bool:
        learned = self._learned.value
        if learned is None and self.cap is None:
            # A batch of thousands must not all be sent before the first 429 is read.
            return len(self._unanswered) < self._window
        limit = min(filter(None, (learned, self.cap)))
        return len(self.holders) < (limit - 1 if self._is_resting() else limit)

    def _is_resting(self) -> bool:
        """Leave a slot empty now and then, or a worker that has none might never get one."""
        if self._learned.share is None or not self.waiting:
            return False
        now = time.monotonic()
        if now - self._rested_at > _REST_EVERY_SECONDS and len(self.holders) < self._learned.share:
            self._rested_at = now
        return now - self._rested_at < REST_SECONDS

    def _add_holder(self, ticket: Ticket) -> None:
        super()._add_holder(ticket)
        self._unanswered.add(ticket)
        self._learned.note_admitted(ticket)

    def _remove_holder(self, ticket: Ticket) -> None:
        super()._remove_holder(ticket)
        self._unanswered.discard(ticket)
        self.polling.discard(ticket)
        self._learned.note_left(ticket)
        self._used_at = time.monotonic()

    def _tick(self) -> None:
        with self.lock:
            are_all_sent = all(ticket.state is State.SENT for ticket in list(self._unanswered))
            if are_all_sent and len(self._unanswered) >= self._window:
                self._window += _OPENING_WINDOW  # some hosts answer only with the first token
            super()._tick()


class Lane:
    """What the service counts together, such as one account's calls to one model.

    Callers with different caps have different queues, but one `Retry-After` holds for them all.
    """

    def __init__(self) -> None:
        self.not_before = 0.0
        self._queues: dict[int | None, SlotQueue] = {}

    @property
    def moved_at(self) -> float:
        return max(queue.moved_at for queue in list(self._queues.values()))

    def queue(self, cap: int | None) -> SlotQueue:
        return self._queues.get(cap) or self._queues.setdefault(cap, SlotQueue(cap))

    def may_have_displaced(self, rejected: Ticket, sent_at: float) -> bool:
        """Return True if the service may be working on another request of ours.

        A poll is likely to get a 429 too, so it counts only if it has outlasted a later request.
        """
        return any(
            other not in queue.polling or (other.state is State.SENT and other.since < sent_at)
            for queue in list(self._queues.values())
            for other in list(queue.holders)
            if other is not rejected
        )

    def renew_locks(self) -> None:
        """Let a forked child close its parent's calls, whichever locks other threads held."""
        for queue in self._queues.values():
            queue.lock = threading.RLock()
