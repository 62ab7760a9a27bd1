"""Repeats a request after a transient failure, and waits out a concurrency limit."""

import time
from collections.abc import Callable
from typing import TypeVar

from .._flow.steps import Flow, Pause
from .._http import descriptors
from .._support.log import logger
from ..errors import DeepSeekError, EmptyResponseError, RateLimitError
from .outage import backoff
from .request_queue import REST_SECONDS
from .slot import Grant
from .turn import Turn

T = TypeVar("T")

MAX_RETRY_AFTER_SECONDS = 60.0
MAX_UNCOUNTED_ATTEMPTS = 1000
_FIRST_POLL_SECONDS = 0.2
_MAX_POLL_SECONDS = 0.8 * REST_SECONDS  # so that a poll falls within another worker's rest


def with_retries(
    attempt: Callable[[], Flow[T]],
    turn: Turn,
    max_retries: int,
    can_repeat: Callable[[DeepSeekError], bool] = lambda error: True,
) -> Flow[T]:
    """Run a flow when its turn comes, and again after each failure that may pass."""
    policy = _RetryPolicy(turn, max_retries)
    try:
        yield from turn.acquire()
        while True:
            try:
                result = yield from attempt()
            except DeepSeekError as error:
                policy.report(error)
                seconds = policy.delay_after(error) if can_repeat(error) else None
                if seconds is None:
                    raise
                yield from _wait_to_repeat(turn, seconds, error)
            else:
                turn.note_progress()
                return result
    finally:
        turn.finish()


def _wait_to_repeat(turn: Turn, seconds: float, failure: DeepSeekError) -> Flow[None]:
    yield from Pause(seconds)
    try:
        yield from turn.acquire()
    except RateLimitError:  # its own failure says more than that the queue stood still
        raise failure from failure.__cause__


class _RetryPolicy:
    """Decides whether a failed request is sent again, and how soon."""

    def __init__(self, turn: Turn, max_retries: int) -> None:
        self._turn = turn
        self._max_retries = max_retries
        self._attempts = self._retries = self._polls = 0
        self._polling_since = self._polled_seconds = 0.0

    def report(self, error: DeepSeekError) -> None:
        """Tell the queue what a failure means for the calls in it."""
        turn = self._turn
        if not error.is_retryable or isinstance(error, EmptyResponseError):
            if error.status_code:  # a refusal moves the queue too
                turn.note_progress()
            return
        if error.status_code != 429 and not (turn.has_succeeded or descriptors.ran_out(error)):
            turn.queue.note_failure(turn.slot)
        if seconds := _retry_after(error):
            turn.queue.pause(turn.slot, seconds)

    def delay_after(self, error: DeepSeekError) -> float | None:
        if not error.is_retryable:
            return None
        self._attempts += 1
        # Under HTTP 200 the request had a slot, and may have been billed.
        is_turned_away = isinstance(error, RateLimitError) and error.status_code == 429
        limit = error.concurrency_limit if isinstance(error, RateLimitError) else None
        is_about_slots = is_turned_away and (limit or self._turn.queue.has_company(self._turn.slot))
        self._turn.end_attempt()
        if self._attempts - self._retries <= MAX_UNCOUNTED_ATTEMPTS:
            if descriptors.ran_out(error) and self._turn.give_up_descriptor():
                return 0.0
            if is_about_slots and self._max_retries:
                return self._wait_for_slot(error, limit)
            if self._turn.slot.grant is Grant.OUTAGE_PROBE and not is_turned_away:
                return self._queue_again(error)
        return self._retry(error)

    def _retry(self, error: DeepSeekError) -> float | None:
        if self._retries == self._max_retries:
            return None
        self._turn.leave()
        self._turn.slot.waiting_since = None
        seconds = _retry_after(error, default=backoff(self._retries))
        self._retries += 1
        facts = self._retries, self._max_retries, seconds, error.code
        logger.info("Retry %d of %d in %.1f s, after %s", *facts)
        return seconds

    def _queue_again(self, error: DeepSeekError) -> float | None:
        """Spend no retry on a probe, which was sent for the sake of the whole queue."""
        slot = self._turn.slot
        if self._turn.queue.is_overdue(slot):
            return None
        logger.info("Queueing again, after a probe got %s", error.code)
        self._turn.leave()
        slot.go_to_back()  # in case the fault is in this request
        return 0.0

    def _wait_for_slot(self, error: DeepSeekError, limit: int | None) -> float | None:
        """Queue behind our own requests or, if others hold the slots, poll for one."""
        if self._turn.step_back(limit):
            logger.info("Queueing again, after %s", error.code)
            return _retry_after(error)
        slot = self._turn.slot
        slot.is_polling = True
        has_moved = self._turn.queue.moved_at > self._polling_since
        # A call that was let through to end a deadlock holds others up, so it gets no more time.
        if not self._polls or (has_moved and slot.grant is not Grant.TO_END_DEADLOCK):
            self._polling_since, self._polled_seconds = time.monotonic(), 0.0
        left = slot.timeout - max(time.monotonic() - self._polling_since, self._polled_seconds)
        if left <= 0:
            return None
        own_choice = min(left, backoff(self._polls, _FIRST_POLL_SECONDS, _MAX_POLL_SECONDS))
        seconds = max(own_choice, _retry_after(error))
        self._polls += 1
        self._polled_seconds += seconds
        logger.info("Waiting %.1f s for a slot at the account, after %s", seconds, error.code)
        return seconds


def _retry_after(error: DeepSeekError, default: float = 0.0) -> float:
    return default if error.retry_after is None else min(error.retry_after, MAX_RETRY_AFTER_SECONDS)
