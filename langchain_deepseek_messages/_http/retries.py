"""Repeats a request after a transient failure, and waits out a concurrency limit."""

import random
from collections.abc import Callable
from time import monotonic
from typing import TypeVar

from .._flow.steps import Flow, Pause
from .._support.log import logger
from ..errors import DeepSeekError, RateLimitError
from . import descriptors
from .admission import Admission
from .gate import REST_SECONDS

T = TypeVar("T")

MAX_RETRY_AFTER_SECONDS = 60.0
_FIRST_BACKOFF_SECONDS = 0.5
_MAX_BACKOFF_SECONDS = 8.0
_FIRST_POLL_SECONDS = 0.2
_MAX_POLL_SECONDS = 0.8 * REST_SECONDS  # so that a poll falls within another worker's rest


def with_retries(
    attempt: Callable[[], Flow[T]],
    admission: Admission,
    max_retries: int,
    timeout: float,
    can_repeat: Callable[[DeepSeekError], bool],
) -> Flow[T]:
    """Run a flow when its turn comes, and again after each failure that may pass."""
    patience = _Patience(admission, max_retries, timeout)
    try:
        while True:
            yield from admission.acquire()
            try:
                result = yield from attempt()
            except DeepSeekError as error:
                if error.status_code not in (None, 429):  # a refusal moves the queue too
                    admission.note_progress(is_with_caller=False)
                seconds = patience.delay_after(error) if can_repeat(error) else None
                if seconds is None:
                    raise
            else:
                admission.note_progress(is_with_caller=False)
                return result
            admission.on_queue(True)
            yield from Pause(seconds)
    finally:
        admission.release(moved=False)


class _Patience:
    """Decides whether a failed request is sent again, and how soon."""

    def __init__(self, admission: Admission, max_retries: int, timeout: float) -> None:
        self._admission = admission
        self._max_retries = max_retries
        self._timeout = timeout
        self._retries = self._polls = 0
        self._polling_since = self._polled_seconds = 0.0

    def delay_after(self, error: DeepSeekError) -> float | None:
        if not error.is_retryable:
            return None
        if descriptors.ran_out(error) and self._admission.yield_descriptor():
            return 0.0
        # Under HTTP 200 the request had a slot, and may have been billed.
        if isinstance(error, RateLimitError) and error.status_code == 429 and self._max_retries:
            is_about_slots = error.concurrency_limit or self._admission.has_company()
            if is_about_slots:
                return self._wait_for_slot(error)
        self._admission.release()
        if self._retries == self._max_retries:
            return None
        seconds = _delay(error, self._retries, _FIRST_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS)
        self._retries += 1
        logger.info(
            "Retry %d of %d in %.1f s, after %s",
            self._retries,
            self._max_retries,
            seconds,
            error.code,
        )
        return seconds

    def _wait_for_slot(self, error: RateLimitError) -> float | None:
        """Queue behind our own requests or, if others hold the slots, poll for one."""
        if self._admission.step_back(error.concurrency_limit):
            logger.info("Queueing again, after %s", error.code)
            return min(error.retry_after or 0.0, MAX_RETRY_AFTER_SECONDS)
        return self._poll(error)

    def _poll(self, error: RateLimitError) -> float | None:
        self._admission.note_polling()
        has_moved = self._admission.moved_at > self._polling_since
        # A call that skipped the queue is blocking an event loop, so nothing extends its wait.
        if not self._polls or (has_moved and not self._admission.skipped_queue):
            self._polling_since, self._polled_seconds = monotonic(), 0.0
        left = self._timeout - max(monotonic() - self._polling_since, self._polled_seconds)
        if left <= 0:
            return None
        seconds = _delay(error, self._polls, _FIRST_POLL_SECONDS, _MAX_POLL_SECONDS)
        seconds = min(left, max(seconds, _FIRST_POLL_SECONDS / 2))
        self._polls += 1
        self._polled_seconds += seconds
        logger.info("Waiting %.1f s for a slot at the account, after %s", seconds, error.code)
        return seconds


def _delay(error: DeepSeekError, count: int, first: float, longest: float) -> float:
    if error.retry_after is not None:
        return min(error.retry_after, MAX_RETRY_AFTER_SECONDS)
    ceiling = min(first * 2 ** min(count, 10), longest)
    return random.uniform(ceiling / 2, ceiling)
