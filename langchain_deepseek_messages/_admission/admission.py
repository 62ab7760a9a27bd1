"""The retry loop: wait for admission, make an attempt, and decide what follows (rules 1 and 4)."""

import random
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from .._flow.steps import Flow, Pause
from .._http import descriptors
from .._support.forking import after_fork
from .._support.reporting import logger
from ..errors import DeepSeekError, RateLimitError
from .batches import is_in_batch
from .budget import Budget, Claim
from .fan_out import FanOut
from .faults import is_outage
from .slots import REST_SECONDS, Lane, SlotQueue
from .ticket import State, Ticket

T = TypeVar("T")

_HOLD_SECONDS_PER_RETRY = 30.0
_MAX_RETRY_AFTER_SECONDS = 60.0
_MAX_FREE_RETRIES = 1000
_FIRST_BACKOFF_SECONDS = 0.5
_MAX_BACKOFF_SECONDS = 8.0
_FIRST_POLL_SECONDS = 0.2
_MAX_POLL_SECONDS = 0.8 * REST_SECONDS  # so that a poll falls within another worker's rest

_descriptors = SlotQueue(unit="file descriptor")  # they belong to the process, not to an account


def _renew_descriptors() -> None:
    global _descriptors
    _descriptors = SlotQueue(unit="file descriptor")


after_fork(_renew_descriptors)


@dataclass
class _Polling:
    """A request's polls for a slot, since the last progress that it saw."""

    since: float
    paused_seconds: float = 0.0


class Admission:
    """Takes one request through the queues, for each of its attempts.

    Args:
        lane: What the service counts this request with.
        cap: The caller's fixed limit on that, or None to learn the limit.
        timeout: How long an attempt may go without progress.
        max_retries: How many ordinary retries the request has.
        outage_timeout: How long it waits out an outage, or None for the default of rule 4.
        claims: What it asks of each budget, in the order in which it takes them.
    """

    def __init__(
        self,
        lane: Lane,
        cap: int | None,
        timeout: float,
        max_retries: int,
        outage_timeout: float | None,
        claims: Mapping[Budget, Claim],
    ) -> None:
        self.ticket = Ticket(timeout, _patience(timeout, max_retries))
        self.slots = lane.queue(cap)
        self.seconds_queued = 0.0
        """How long the latest attempt waited for admission."""
        self.had_output = False
        """Whether the model wrote anything in the latest attempt. The attempt sets it."""
        self.was_billed = False
        """Whether the latest attempt cost anything. The attempt sets it."""
        self._lane = lane
        self._descriptors = _descriptors
        self._claims = claims
        self._fan_out: FanOut | None = None
        self._max_retries = max_retries
        self._outage_timeout = outage_timeout
        self._retries = 0
        self._free_retries = 0
        self._holds = 0
        self._polls = 0
        self._failing_since: float | None = None
        self._polling: _Polling | None = None
        self._paused_until = 0.0
        self._seconds_prepaying = 0.0
        self._has_prepaid = False

    def send(
        self,
        attempt: Callable[[], Flow[T]],
        can_repeat: Callable[[DeepSeekError], bool] = lambda error: True,
        fan_out: FanOut | None = None,
    ) -> Flow[T]:
        """Make attempts until one succeeds, or the request has failed for good."""
        self._fan_out = fan_out
        try:
            yield from self._wait_for_admission()
            while True:
                try:
                    result = yield from attempt()
                except DeepSeekError as error:
                    self._note_failure(error)
                    if not error.is_retryable:
                        raise
                    if not can_repeat(error):
                        error.unused_retries = self._max_retries - self._retries
                        raise
                    if (seconds := self._pause_after(error)) is None:
                        raise
                    yield from self._wait_to_retry(seconds, error)
                else:
                    self._note_success()
                    return result
        except DeepSeekError:
            self._dismiss_followers()
            raise
        finally:
            self.leave()

    def prepay(self, uploads: Flow[T]) -> Flow[T]:
        """Run the uploads of a request under its reservation, which lasts until it leaves.

        If they had one of their own, a batch would spend its budget on uploads and get no answers.
        """
        began_at = time.monotonic()
        yield from self._reserve_money()
        self.ticket.move_to(State.UPLOADING)
        self._seconds_prepaying = self.ticket.since - began_at
        result = yield from uploads
        self.ticket.move_to(State.READY)
        self._has_prepaid = True
        return result

    def leave(self) -> None:
        """Give up all that the request holds."""
        if self.ticket.state is State.ENDED:
            return
        self._descriptors.leave(self.ticket)
        self.slots.leave(self.ticket)
        if self._fan_out:
            self._fan_out.leave(self.ticket)
        self._release_money()
        self.ticket.end()

    def note_answer(self) -> None:
        """Record that the response has begun."""
        self.ticket.move_to(State.ANSWERED)
        self.slots.note_answer(self.ticket)
        self._descriptors.note_answer(self.ticket)

    def _note_success(self) -> None:
        self.ticket.note_progress()
        self.slots.failing_since = None

    # Before an attempt

    def _wait_for_admission(self) -> Flow[None]:
        # The fee of its own uploads may have reached the limit, and must still buy an answer.
        has_prepaid, self._has_prepaid = self._has_prepaid, False
        began_at = time.monotonic()
        if not has_prepaid:
            yield from self._reserve_money()
        if self._fan_out:
            yield from self._fan_out.wait(self.ticket)
        yield from self.slots.enter(self.ticket)
        yield from self._take_descriptor()
        if not has_prepaid:
            for budget, claim in self._claims.items():
                budget.check(claim)  # again, since a call that ended a deadlock may have spent it
        self.ticket.move_to(State.SENT)
        self.seconds_queued = self.ticket.since - began_at + self._seconds_prepaying
        self._seconds_prepaying = 0.0

    def _reserve_money(self) -> Flow[None]:
        for budget, claim in self._claims.items():
            if not budget.try_reserve(self.ticket, claim):
                self._dismiss_followers()  # who may hold the money that a leader's retry needs
                yield from budget.wait(self.ticket)
            budget.check(claim)

    def _take_descriptor(self) -> Flow[None]:
        """Wait out any `Retry-After` first, so as to keep no descriptor from other accounts."""
        self._descriptors.cap = descriptors.most_in_use()
        yield from self._descriptors.enter(self.ticket)
        while self._lane.not_before > max(self._paused_until, now := time.monotonic()):
            self.ticket.excuse_until(self._lane.not_before)
            yield from self._pause(self._lane.not_before - now)
            yield from self._descriptors.enter(self.ticket)

    def _wait_to_retry(self, seconds: float, failure: DeepSeekError) -> Flow[None]:
        if self.was_billed and self._claims:  # so it reserves anew, and money comes before a slot
            self._release_money()
            self.slots.leave(self.ticket)
        yield from self._pause(seconds)
        try:
            yield from self._wait_for_admission()
        except RateLimitError:  # its own failure says more than that the queue stood still
            raise failure from failure.__cause__

    def _pause(self, seconds: float) -> Flow[None]:
        self.ticket.move_to(State.READY)
        self._descriptors.leave(self.ticket)
        self._paused_until = max(self._paused_until, self.ticket.since + seconds)
        yield from Pause(seconds)

    # After a failure

    def _note_failure(self, error: DeepSeekError) -> None:
        """Tell the queues what a failure means for the other requests."""
        now = time.monotonic()
        if not error.is_retryable:
            if error.status_code:  # a 4xx counts as a success, since the service is up
                self._note_success()
            return
        if self._is_outage(error):
            self._failing_since = self._failing_since or now
            self.slots.failing_since = self.slots.failing_since or now
        if seconds := _retry_after(error):
            self._lane.not_before = max(self._lane.not_before, now + seconds)
            self.ticket.excuse_until(self._lane.not_before)

    def _pause_after(self, error: DeepSeekError) -> float | None:
        """Return the seconds until the next attempt, or None if there is to be none."""
        if self._free_retries < _MAX_FREE_RETRIES:
            if descriptors.ran_out(error) and len(self._descriptors.holders) > 1:
                return self._use_fewer_descriptors()
            if self._lacks_slot(error):
                return self._wait_for_slot(error)
        if self._is_outage(error) and (left := self._hold_left()) > 0:
            return self._hold(error, left)
        return self._retry(error)

    def _is_outage(self, error: DeepSeekError) -> bool:
        return is_outage(error, had_output=self.had_output)

    def _retry(self, error: DeepSeekError) -> float | None:
        """Spend an ordinary retry, and let another request have the slot meanwhile."""
        if self._retries == self._max_retries:
            if self._is_outage(error):
                error.args = (f"{error} {_outage_advice(self._outage_timeout)}",)
            return None
        self.slots.leave(self.ticket)
        seconds = _retry_after(error, default=backoff(self._retries))
        self._retries += 1
        facts = self._retries, self._max_retries, seconds, error.code
        logger.info("Retry %d of %d in %.1f s, after %s", *facts)
        return seconds

    def _hold_left(self) -> float:
        """Return how much longer this request waits out an outage (rule 4)."""
        since = self._failing_since
        assert since is not None  # as its failure has been noted
        if self._outage_timeout is not None:
            return since + self._outage_timeout - time.monotonic()
        if not (self.slots.waiting or is_in_batch()):
            return 0.0
        since = min(since, self.slots.failing_since or since)
        return since + _HOLD_SECONDS_PER_RETRY * self._max_retries - time.monotonic()

    def _hold(self, error: DeepSeekError, seconds_left: float) -> float:
        """Keep the slot, so that the queue does not drain into a service that is down."""
        seconds = max(min(backoff(self._holds), seconds_left), _retry_after(error))
        self._holds += 1
        self.ticket.excuse_until(time.monotonic() + seconds)
        for budget in self._claims:  # whose waiters in other workers hear only of progress
            budget.moved_at = time.monotonic()
        logger.info("Waiting out an outage, and retrying in %.1f s, after %s", seconds, error.code)
        return seconds

    def _lacks_slot(self, error: DeepSeekError) -> bool:
        """Return True for a 429 that is about concurrency. Under HTTP 200 there was a slot."""
        if not (isinstance(error, RateLimitError) and error.status_code == 429):
            return False
        return self._max_retries > 0 and bool(error.concurrency_limit or self._has_company())

    def _has_company(self) -> bool:
        return self._lane.may_have_displaced(self.ticket, sent_at=self.ticket.since)

    def _wait_for_slot(self, error: DeepSeekError) -> float | None:
        """Lower the limit and queue behind our own requests or, if that cannot help, poll."""
        self._free_retries += 1
        if self.slots.cap is None:
            self.slots.lower_limit(self.ticket, getattr(error, "concurrency_limit", None))
            if len(self.slots.holders) > 1 and not self.ticket.has_passed_limit:
                logger.info("Queueing again, after %s", error.code)
                self.slots.leave(self.ticket)
                return _retry_after(error)
        return self._poll(error)

    def _poll(self, error: DeepSeekError) -> float | None:
        """Keep the slot, and ask again soon for one that another queue or worker holds."""
        ticket, now, moved_at = self.ticket, time.monotonic(), self._lane.moved_at
        is_patient = not ticket.has_passed_limit  # otherwise streams are waiting for this call
        if self._polling is None or (is_patient and moved_at > self._polling.since):
            self._polling = _Polling(since=now)
            self._free_retries = 0
            ticket.excuse_until(moved_at)  # the progress may have been in another queue
        longest = ticket.patience if is_patient and self._has_company() else ticket.timeout
        left = longest - max(now - self._polling.since, self._polling.paused_seconds)
        if left <= 0:
            return None
        self.slots.polling.add(ticket)
        pause = backoff(self._polls, _FIRST_POLL_SECONDS, _MAX_POLL_SECONDS)
        seconds = max(min(left, pause), _retry_after(error))
        self._polls += 1
        self._polling.paused_seconds += seconds
        logger.info("Waiting %.1f s for a slot at the account, after %s", seconds, error.code)
        return seconds

    def _use_fewer_descriptors(self) -> float:
        self._free_retries += 1
        in_use = len(self._descriptors.holders)
        self._descriptors.lower_limit(self.ticket, max(1, in_use * 3 // 4))
        return 0.0

    # At the end

    def _dismiss_followers(self) -> None:
        if self._fan_out:
            self._fan_out.dismiss_followers()

    def _release_money(self) -> None:
        for budget in self._claims:
            budget.leave(self.ticket)


def _outage_advice(outage_timeout: float | None) -> str:
    if outage_timeout is None:
        return "To wait out a longer outage, set outage_timeout."
    return f"To wait out a longer outage, raise outage_timeout from {outage_timeout:g}."


def _retry_after(error: DeepSeekError, default: float = 0.0) -> float:
    if error.retry_after is None:
        return default
    return min(error.retry_after, _MAX_RETRY_AFTER_SECONDS)


def backoff(
    failures: int, first: float = _FIRST_BACKOFF_SECONDS, longest: float = _MAX_BACKOFF_SECONDS
) -> float:
    """Return a jittered wait that doubles with each earlier failure."""
    ceiling = min(first * 2.0 ** min(failures, 10), longest)
    return random.uniform(ceiling / 2, ceiling)


def _patience(timeout: float, max_retries: int) -> float:
    """Return `max_retries + 2` time-outs, and the pauses that one request can make between them."""
    doubling = _FIRST_BACKOFF_SECONDS * 2.0 ** min(max_retries, 30)
    pauses = min(doubling, _MAX_BACKOFF_SECONDS * max_retries)
    return (max_retries + 2) * timeout + pauses
