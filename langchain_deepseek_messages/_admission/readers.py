"""Finds out who is reading a stream, and whether readers have deadlocked a queue (rule 6).

A stream holds its slot and its money until it has been read. If its reader calls the model and that
call has to queue, the two may be waiting for each other.

A call is known to come from a stream's reader by its context if the reader is a task, and by its
stack if the reader is blocking code. Chains and thread pools can hide both. Then only time tells.
"""

import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from types import CodeType, FrameType
from weakref import ref

from .._flow.steps import Flow, IsBlocking, current_task
from .ticket import Resource, State, Ticket

HIDDEN_READER_SECONDS = 2.0
_ABANDONED_SECONDS = 30.0

_streams_of_task: ContextVar[tuple[Ticket, ...]] = ContextVar("deepseek_streams", default=())


class Stack:
    """Where each function of the running thread has got to.

    It keeps no frame, since a frame would keep an abandoned stream open.
    """

    def __init__(self) -> None:
        self.thread = threading.get_ident()
        self._positions: dict[tuple[int, CodeType], int] = {}
        frame: FrameType | None = sys._getframe(1)
        while frame:
            self._positions[id(frame), frame.f_code] = frame.f_lasti
            frame = frame.f_back

    def continues(self, earlier: "Stack") -> bool:
        """Return True if a function of the earlier stack is still running, and has moved on.

        A pool's thread never moves on: for every job it is at the line that runs a job.
        """
        return any(earlier._positions.get(key, at) != at for key, at in self._positions.items())


def hand_over(stream: Ticket, items: Iterable[object]) -> Flow[None]:
    """Yield chunks, or a step that runs the caller's code. That code may well call the model."""
    _note_reader(stream)
    stream.move_to(State.WITH_READER)
    try:
        yield from items
    finally:
        stream.move_to(State.ANSWERED)
        if any(call.state is not State.ENDED for call in stream.reader_calls):
            stream.is_suspected = False  # its reader did not wait for that call after all
        stream.reader_calls = ()


def one_by_one(stream: Ticket, chunks: Iterable[object]) -> Iterator[object]:
    """Yield chunks that arrived together, and count each as a read."""
    for chunk in chunks:
        yield chunk
        stream.since = time.monotonic()


def _note_reader(stream: Ticket) -> None:
    if task := current_task():
        stream.reader = ref(task)  # a task that has ended would keep an abandoned stream open
        marked = _streams_of_task.get()  # a generator shares its context with its caller
        if stream not in marked:
            _streams_of_task.set((*(s for s in marked if s.state is not State.ENDED), stream))
    elif not (isinstance(stream.reader, Stack) and stream.reader.thread == threading.get_ident()):
        stream.reader = Stack()


def has_hidden_reader(stream: Ticket) -> bool:
    """Return True if the stream is with a reader whose calls we might not recognize.

    An async chain reads each chunk in a task of its own, and blocking code may use other threads.
    """
    task = stream.reader() if isinstance(stream.reader, ref) else None
    is_running_task = task is not None and not task.done()
    return stream.state is State.WITH_READER and not is_running_task


def held_up_by(
    call: Ticket, wanted: Resource, suspects: Iterable[Ticket] = ()
) -> Flow[set[Ticket]]:
    """Return the requests that cannot go on while this call waits."""
    streams = {*_streams_of_task.get(), *(each for each in suspects if each.is_suspected)}
    on_blocked_loop: set[Ticket] = set()
    if (yield from IsBlocking()):
        stack = Stack()
        for holder in _holders_behind(wanted):
            if call.loop and holder.loop is call.loop:
                on_blocked_loop.add(holder)
            elif isinstance(holder.reader, Stack) and stack.continues(holder.reader):
                streams.add(holder)
    return {stream for stream in streams if stream.state is State.WITH_READER} | on_blocked_loop


def is_deadlocked(queue: Resource) -> bool:
    """Return True if every holder is waiting, in the end, for a call that is itself waiting."""
    return bool(queue.holders) and all(map(_awaited_by, _holders_behind(queue)))


def call_past_unread_streams(queue: Resource, waiting: list[Ticket]) -> Ticket | None:
    """Return a call to let through, if no holder has been read for so long that none may be."""
    holders = list(_holders_behind(queue))
    idle = [holder for holder in holders if not _awaited_by(holder)]
    if not idle or any(each.state not in (State.ADMITTED, State.WITH_READER) for each in idle):
        return None
    now = time.monotonic()
    unread_seconds = now - max(each.since for each in idle)

    # A hidden reader's call can only have been made since its stream was last read.
    hidden = list(filter(has_hidden_reader, holders))
    read_at = min((stream.since for stream in hidden), default=now)
    later = (each for each in waiting if each.issued_at >= read_at)
    call = min(later, key=lambda each: each.order, default=None)
    if call and unread_seconds > min(HIDDEN_READER_SECONDS, call.timeout):
        for stream in hidden:
            stream.is_suspected = True  # so that its reader's next calls need not wait
            stream.reader_calls += (call,)
        return call

    is_abandoned = unread_seconds > min(_ABANDONED_SECONDS, waiting[0].timeout)
    return waiting[0] if is_abandoned and not queue.holders.isdisjoint(idle) else None


def _holders_behind(wanted: Resource) -> Iterator[Ticket]:
    """Yield a resource's holders, then the holders of what they wait for, and so on."""
    seen, pending = {wanted}, [wanted]
    while pending:
        for holder in list(pending.pop().holders):
            yield holder
            further = _awaited_by(holder) - seen
            seen |= further
            pending += further


def _awaited_by(holder: Ticket) -> set[Resource]:
    """Return what a holder or its reader is waiting for others to release."""
    awaited = (ticket.waiting_for for ticket in (holder, *holder.reader_calls))
    return {resource for resource in awaited if resource and resource.holders}
