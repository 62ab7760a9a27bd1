"""One request's turn: the slots that it needs, across its attempts."""

import threading
import time
from collections.abc import Iterable, Sequence
from typing import Any

from .._flow.signals import current_task
from .._flow.steps import Flow
from .._http import descriptors
from .._support.forking import after_fork
from .._support.log import logger
from ..errors import RateLimitError
from .budget import Budget, Reservation
from .queue import Queue
from .request_queue import RequestQueue
from .slot import Grant, Slot, State, note_reader


class _Process:
    """File descriptors belong to the process, and so does the queue for them."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.queue = RequestQueue()


_process = _Process()
after_fork(_process.reset)


class Turn:
    """Takes room in each budget, a slot and a file descriptor, and tells each queue what happens.

    Args:
        queue: The account's queue for this kind of request.
        timeout: How long to wait in a queue that does not move.
    """

    def __init__(self, queue: RequestQueue, timeout: float) -> None:
        self.queue, self.slot = queue, Slot(timeout)
        self.has_succeeded = False
        """Whether the latest attempt has shown that the service works."""
        self._descriptors, self._descriptor = _process.queue, Slot(timeout)
        self._reservations: Sequence[tuple[Budget, Reservation]] = ()
        self._queues: list[Queue[Any]] = [queue, self._descriptors]
        self._slots = [self.slot, self._descriptor]

    def reserve(self, reservations: Sequence[tuple[Budget, Reservation]]) -> None:
        """Add the request's place in each budget, which it keeps across its attempts."""
        self._reservations = reservations
        for budget, reservation in reservations:
            self._queues.append(budget)
            self._slots.append(reservation)
            reservation.waiters.add(self.slot)  # so that a deadlock across both queues is seen

    def acquire(self) -> Flow[None]:
        self._descriptors.cap = descriptors.most_in_use()
        for budget, reservation in self._reservations:
            self.queue.expect(self.slot)
            yield from _enter(budget, reservation, "share of the budget")
            if reservation.waiting_since:  # it has queued, so an outage holds it too
                self.slot.waiting_since, reservation.waiting_since = time.monotonic(), None
        yield from _enter(self.queue, self.slot, "slot")
        yield from _enter(self._descriptors, self._descriptor, "file descriptor")
        self.has_succeeded = False
        self._move_to(State.SENT)

    def note_answer(self) -> None:
        self._move_to(State.ANSWERED)
        self.slot.is_polling = False
        self.queue.note_answer(self.slot)
        self._descriptors.note_answer(self._descriptor)

    def note_progress(self) -> None:
        """Note that the reply has content, or that the request was refused for good."""
        now = time.monotonic()
        for queue in self._queues:
            queue.moved_at = now
        if not self.has_succeeded:
            self.has_succeeded, self.slot.waiting_since = True, None
            self.queue.note_success(self.slot)

    def with_reader(self, flow: Iterable[object]) -> Flow[None]:
        """Yield what gives control to the caller's code, which may well call the model."""
        note_reader(self._slots)
        task = current_task()
        for slot in self._slots:
            slot.task = task
        self._move_to(State.WITH_READER)
        try:
            yield from flow
        finally:
            self._move_to(State.ANSWERED)

    def end_attempt(self) -> None:
        self._move_to(State.READY)

    def step_back(self, named_limit: int | None) -> bool:
        """Lower the limit after a 429. Return True if the request now waits for one of ours."""
        if self.queue.cap is not None:
            return False
        can_queue = self.queue.in_flight > 1 and self.slot.grant is not Grant.TO_END_DEADLOCK
        self.queue.lower_limit(self.slot, named_limit)
        if can_queue:
            self.leave()
        return can_queue

    def give_up_descriptor(self) -> bool:
        """Use fewer descriptors. Return True if the request now waits for one of ours."""
        in_use = self._descriptors.in_flight
        if in_use > 1:
            self._descriptors.lower_limit(self._descriptor, max(1, in_use * 3 // 4))
            self._descriptors.leave(self._descriptor)
        return in_use > 1

    def leave(self) -> None:
        """Free the slots until the next attempt."""
        self._descriptors.leave(self._descriptor)
        self.queue.leave(self.slot)

    def finish(self) -> None:
        self._descriptors.finish(self._descriptor)
        self.queue.finish(self.slot)
        for budget, reservation in self._reservations:
            budget.leave(reservation)

    def _move_to(self, state: State) -> None:
        thread = threading.get_ident()
        for slot in self._slots:
            slot.move_to(state)
            slot.thread = thread


def _enter(queue: Queue[Any], slot: Slot, wanted: str) -> Flow[None]:
    if slot.state is State.READY or queue.try_enter(slot):
        return
    logger.info("Waiting for a %s: %d requests are in flight", wanted, queue.in_flight)
    if not (yield from queue.wait(slot)):
        raise RateLimitError(
            f"No {wanted} came free in {slot.timeout:g} s, since the requests ahead failed or made "
            "no progress. Try again, or raise the time-out."
        )
