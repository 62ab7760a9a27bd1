"""The queue for requests to the service: its limit, and what failures do to it."""

import time

from .limits import LearnedLimit
from .outage import Outage
from .queue import STANDSTILL_SECONDS, Queue
from .slot import Grant, Slot, State

REST_SECONDS = 1.0
_REST_EVERY_SECONDS = 15.0
_OPENING_WINDOW = 256
_FORGET_AFTER_SECONDS = 60.0


class RequestQueue(Queue[Slot]):
    """Admits requests up to a limit that is fixed, or learned from 429s."""

    def __init__(self, cap: int | None = None) -> None:
        super().__init__()
        self.cap = cap
        self._learned = LearnedLimit()
        self._unanswered: set[Slot] = set()
        self._window = _OPENING_WINDOW
        self._calls: set[Slot] = set()  # in any state, until their request has ended
        self._outage: Outage | None = None
        self._paused_by: Slot | None = None
        self._paused_until = self._pause_since_progress = 0.0
        self._used_at = self.moved_at
        self._rested_at = self.moved_at - REST_SECONDS

    def expect(self, slot: Slot) -> None:
        """Count a call as one of this queue's, though it may first wait elsewhere."""
        with self.lock:
            if not self._calls:
                self._start_afresh()
            self._calls.add(slot)

    def try_enter(self, slot: Slot) -> bool:
        with self.lock:
            self.expect(slot)
            if slot is self._paused_by:  # which has waited the pause out
                self._paused_by, self._paused_until = None, 0.0
            has_queued = slot.waiting_since is not None  # a failed probe, or one from a budget
            return not (self._outage and has_queued) and super().try_enter(slot)

    def finish(self, slot: Slot) -> None:
        with self.lock:
            self._calls.discard(slot)
            self._used_at = time.monotonic()
            self.leave(slot)

    def has_company(self, rejected: Slot) -> bool:
        """Say whether the service may be working on another request of ours."""
        return any(_may_have_displaced(other, rejected) for other in list(self._holders))

    def note_answer(self, slot: Slot) -> None:
        """Take in that the service has accepted a request, which says nothing of its health."""
        with self.lock:
            self._unanswered.discard(slot)
            was_probe = self._end_limit_probe(slot)
            self._learned.note_answer(was_probe=was_probe, calls_are_waiting=bool(self._waiting))
            self.admit_waiting()

    def note_success(self, slot: Slot) -> None:
        """Take in that a request has got content, or a refusal that is meant."""
        with self.lock:
            self._pause_since_progress = 0.0
            if slot.grant is Grant.OUTAGE_PROBE:
                self._outage, slot.grant = None, Grant.WITHIN_LIMIT
            elif self._outage:
                self._outage.probes_due += 1
            self.admit_waiting()

    def note_failure(self, slot: Slot) -> None:
        with self.lock:
            self._outage = self._outage or Outage()
            if slot.grant is Grant.OUTAGE_PROBE:
                self._outage.note_failed_probe()

    def pause(self, slot: Slot, seconds: float) -> None:
        """Hold every call for as long as the service has asked one to wait."""
        with self.lock:
            if (until := time.monotonic() + seconds) > self._paused_until:
                self._paused_by, self._paused_until = slot, until
            self._pause_since_progress = max(self._pause_since_progress, seconds)

    def lower_limit(self, slot: Slot, named: int | None) -> None:
        """Take in that the service has turned a request away."""
        with self.lock:
            self._unanswered.discard(slot)
            self._end_limit_probe(slot)
            was_limited = slot.grant is not Grant.NO_LIMIT_KNOWN
            self._learned.lower(len(self._holders), named, was_limited=was_limited)

    def _start_afresh(self) -> None:
        """Forget what only held for earlier calls, so that a lone call is sent at once."""
        self._outage = self._paused_by = None
        self._paused_until = self._pause_since_progress = 0.0
        self._window = _OPENING_WINDOW
        if time.monotonic() - self._used_at > _FORGET_AFTER_SECONDS:
            self._learned = LearnedLimit()

    @property
    def _is_paused(self) -> bool:
        return time.monotonic() < self._paused_until

    def _has_room(self, slot: Slot) -> bool:
        if self._outage and slot.state is State.QUEUED and not self._outage.is_probe_due:
            return False
        learned = self._learned.value
        if learned is None and self.cap is None:
            # A batch of thousands must not all be sent before the first 429 is read.
            return len(self._unanswered) < self._window
        limit = min(filter(None, (learned, self.cap)))
        return len(self._holders) < (limit - 1 if self._is_resting() else limit)

    def _is_resting(self) -> bool:
        """Leave a slot empty now and then, or a worker that has none might never get one."""
        if self._learned.share is None or not self._waiting:
            return False
        now = time.monotonic()
        if now - self._rested_at > _REST_EVERY_SECONDS and len(self._holders) < self._learned.share:
            self._rested_at = now
        return now - self._rested_at < REST_SECONDS

    def _grant(self, *, was_queued: bool) -> Grant:
        if self._outage and was_queued:
            self._outage.probes_due -= 1
            return Grant.OUTAGE_PROBE
        if self._learned.share is None:
            return Grant.NO_LIMIT_KNOWN
        return Grant.LIMIT_PROBE if self._learned.take_probe() else Grant.WITHIN_LIMIT

    def is_overdue(self, slot: Slot) -> bool:
        # The slack lets a request ahead time out first, and free its slot.
        patience = slot.timeout + STANDSTILL_SECONDS + self._pause_since_progress
        return time.monotonic() - max(self.moved_at, slot.waiting_since or slot.since) > patience

    def _admit(self, slot: Slot, grant: Grant) -> None:
        super()._admit(slot, grant)
        self._unanswered.add(slot)

    def _remove(self, slot: Slot) -> None:
        self._end_limit_probe(slot)
        if self._outage and slot.grant is Grant.OUTAGE_PROBE and slot in self._holders:
            self._outage.probes_due = max(self._outage.probes_due, 1)
        self._unanswered.discard(slot)
        super()._remove(slot)

    def _end_limit_probe(self, slot: Slot) -> bool:
        if slot.grant is not Grant.LIMIT_PROBE:
            return False
        slot.grant = Grant.WITHIN_LIMIT
        self._learned.end_probe()
        return True

    def _tick(self) -> None:
        with self.lock:
            is_sent = all(slot.state is State.SENT for slot in list(self._unanswered))
            if is_sent and len(self._unanswered) >= self._window:
                self._window += _OPENING_WINDOW  # some hosts answer only with the first token
            super()._tick()


def _may_have_displaced(other: Slot, rejected: Slot) -> bool:
    if other is rejected or not other.is_polling:
        return other is not rejected
    # A poll is likely to get a 429 too, unless it has outlasted a later request.
    return other.state is State.SENT and other.since < rejected.since
