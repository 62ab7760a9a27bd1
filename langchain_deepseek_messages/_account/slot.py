"""One request's place in a queue: its state, and the streams that its caller is reading."""

import asyncio
import itertools
import threading
import time
from contextvars import ContextVar
from enum import Enum, auto
from typing import Any

from .._flow.signals import Signal

next_order = itertools.count().__next__


class State(Enum):
    OUTSIDE = auto()
    """It is new, is pausing before a retry, or has ended."""
    QUEUED = auto()
    ADMITTED = auto()
    """It has a slot, but its call has not woken yet."""
    READY = auto()
    """Its call knows. It may still need a slot in another queue, or be pausing between polls."""
    SENT = auto()
    ANSWERED = auto()
    """Its response has begun, and is being read."""
    WITH_READER = auto()
    """Its response is waiting for the caller's own code to read on."""


# Any state can also go back to OUTSIDE.
_NEXT = {
    State.OUTSIDE: (State.QUEUED, State.READY),
    State.QUEUED: (State.ADMITTED,),
    State.ADMITTED: (State.READY,),
    State.READY: (State.SENT,),
    State.SENT: (State.ANSWERED, State.READY),
    State.ANSWERED: (State.WITH_READER, State.READY),
    State.WITH_READER: (State.ANSWERED,),
}


class Grant(Enum):
    """On what terms a slot was given, which says what its request's outcome proves."""

    NO_LIMIT_KNOWN = auto()
    WITHIN_LIMIT = auto()
    LIMIT_PROBE = auto()
    OUTAGE_PROBE = auto()
    TO_END_DEADLOCK = auto()


class Slot:
    """It keeps its place in the order if its request must queue again."""

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self.order = next_order()
        self.state = State.OUTSIDE
        self.since = time.monotonic()
        """When it entered that state."""
        self.grant = Grant.NO_LIMIT_KNOWN
        self.signal = Signal()
        self.thread = threading.get_ident()
        """The thread that last ran its call."""
        self.task: asyncio.Task[Any] | None = None
        """The task that last read its stream."""
        self.waiting_since: float | None = None
        """When it began to queue. A probe that fails does not start that anew."""
        self.is_polling = False
        """Whether it has had a 429, and keeps its slot to try again."""
        self.waiters: set[Slot] = set()
        """The calls that this one waits for, since they hold up its reader or its thread."""

    @property
    def is_held_up(self) -> bool:
        return any(waiter.state is State.QUEUED for waiter in list(self.waiters))

    @property
    def has_hidden_reader(self) -> bool:
        """An async chain reads each chunk in a new task, whose context its caller never sees."""
        return self.state is State.WITH_READER and self.task is not None and self.task.done()

    def go_to_back(self) -> None:
        self.order = next_order()

    def move_to(self, state: State) -> None:
        assert state is State.OUTSIDE or state in _NEXT[self.state], (self.state, state)
        self.state, self.since = state, time.monotonic()


_being_read: ContextVar[tuple[Slot, ...]] = ContextVar("deepseek_streams", default=())


def note_reader(slots: list[Slot]) -> None:
    """Mark the context, which a generator shares with its caller, as reading these requests."""
    marked = _being_read.get()
    if slots[0] not in marked:
        _being_read.set((*(slot for slot in marked if slot.state is not State.OUTSIDE), *slots))


def slots_being_read() -> list[Slot]:
    """Return the slots of the streams that are waiting for the code which is now running."""
    return [slot for slot in _being_read.get() if slot.state is State.WITH_READER]
