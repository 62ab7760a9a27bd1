"""Finds out whether the calls that hold a queue's slots are waiting for calls in that queue."""

import threading
from typing import TypeVar

from .slot import Slot, State, slots_being_read

S = TypeVar("S", bound=Slot)

SUSPECT_SECONDS = 2.0
_ABANDONED_SECONDS = 30.0
_NOT_RUNNING = (State.ADMITTED, State.WITH_READER)


class Deadlocks:
    def __init__(self, holders: set[Slot]) -> None:
        self._holders = holders
        self._suspected: set[Slot] = set()

    def held_up_by_caller(self, *, is_blocking: bool) -> list[Slot]:
        """Return the requests that cannot go on while the code that is now running waits."""
        self._suspected &= self._holders
        held_up = [slot for slot in list(self._suspected) if slot.state is State.WITH_READER]
        if is_blocking:
            thread = threading.get_ident()
            held_up += [slot for slot in list(self._holders) if slot.thread == thread]
        return held_up + slots_being_read()

    def is_certain(self) -> bool:
        return bool(self._holders) and all(slot.is_held_up for slot in list(self._holders))

    def suspect(self, queued: list[S], now: float) -> S | None:
        """Return a call to let through, if no holder has run for so long that none may again.

        Behind an async chain, a reader's call looks like any other, but for its timing: it was made
        since the stream was last read. Failing that, the streams may have been left unfinished.
        """
        idle = [slot for slot in list(self._holders) if not slot.is_held_up]
        if not (idle and queued) or any(slot.state not in _NOT_RUNNING for slot in idle):
            return None
        hidden = [slot for slot in list(self._holders) if slot.has_hidden_reader]
        since = min((slot.since for slot in hidden), default=now)
        later = [slot for slot in queued if slot.since >= since]
        call = min(later, key=lambda slot: slot.order, default=None)
        idle_seconds = now - max(slot.since for slot in idle)
        if call and idle_seconds > min(SUSPECT_SECONDS, call.timeout):
            self._suspected.update(hidden)  # so that their next calls need not wait
            return call
        first = min(queued, key=lambda slot: slot.order)
        return first if idle_seconds > min(_ABANDONED_SECONDS, first.timeout) else None
