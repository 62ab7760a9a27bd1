"""A request's state, as the queues see it."""

import itertools
import time
from enum import Enum, auto

from .._flow.steps import Signal, current_task
from ..errors import DeepSeekError

_next_order = itertools.count().__next__


class State(Enum):
    READY = auto()
    """It is new, is between two queues, or is pausing before a retry."""
    WAITING = auto()
    ADMITTED = auto()
    """It has what it waited for, but its call has not woken yet."""
    UPLOADING = auto()
    """It has its money, and is waiting for its documents to be parsed."""
    SENT = auto()
    ANSWERED = auto()
    """Its response has begun, and is being read."""
    WITH_READER = auto()
    """Its response is waiting for the caller's own code to read on."""
    ENDED = auto()


class Resource:
    """Something that tickets hold, and that other tickets wait for."""

    def __init__(self) -> None:
        self.holders: set[Ticket] = set()
        self.moved_at = time.monotonic()
        """When a holder last made progress. A transient failure is not progress."""
        self.excused_until = 0.0
        """The end of a hold or a `Retry-After`, before which no progress can be expected."""


class Ticket:
    """One request, across its attempts. It keeps its place in the order if it must queue again.

    Args:
        timeout: How long one attempt may go without progress.
        patience: How long to wait in a queue that makes no progress.
    """

    def __init__(self, timeout: float, patience: float) -> None:
        self.timeout = timeout
        self.patience = patience
        self.order = _next_order()
        self.issued_at = time.monotonic()
        self.state = State.READY
        self.since = self.issued_at
        """When it entered that state or, if it is with its reader, when it was last read."""
        self.held: list[Resource] = []

        self.waiting_for: Resource | None = None
        self.signal: Signal | None = None
        self.refusal: DeepSeekError | None = None
        """Why its wait ended without admission."""
        self.goes_first = False
        """Whether the reader of a stream is waiting for it."""
        self.has_passed_limit = False
        """Whether it was admitted to end a deadlock."""

        task = current_task()
        self.loop = task.get_loop() if task else None
        self.reader: object = None
        """A weak reference to the task that last read its stream, or the `Stack` that did."""
        self.reader_calls: tuple[Ticket, ...] = ()
        """The calls that its reader, or its blocked event loop, is waiting for."""
        self.is_suspected = False
        """Whether its reader is hidden, and seems to make calls."""

    def move_to(self, state: State) -> None:
        self.state = state
        self.since = time.monotonic()

    def wake(self) -> bool:
        """End its wait. Return False if its call will never run, as its event loop has closed."""
        signal = self.signal
        return signal is not None and signal.set()

    def end(self) -> None:
        """Let go of other objects, since a task's context may keep an ended ticket."""
        self.move_to(State.ENDED)
        self.signal = None
        self.refusal = None
        self.reader = None
        self.reader_calls = ()

    def note_progress(self) -> None:
        now = time.monotonic()
        for resource in self.held:
            resource.moved_at = now

    def excuse_until(self, moment: float) -> None:
        """Keep those who wait behind this request from counting the time until `moment`."""
        for resource in self.held:
            resource.excused_until = max(resource.excused_until, moment)
