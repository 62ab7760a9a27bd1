"""Holds a request back until its account and the process both have room for it."""

import asyncio
import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from weakref import WeakValueDictionary

from .._flow.steps import Flow, Pause, Step
from .._support.forking import after_fork
from .._support.log import logger
from .._support.lru import LruCache
from ..errors import RateLimitError
from . import descriptors
from .endpoint import Endpoint
from .gate import REST_SECONDS, Gate, Ticket
from .session import AsyncSession, Session


class _Gates:
    """The gates of this process."""

    def __init__(self) -> None:
        self._in_use: WeakValueDictionary[Hashable, Gate] = WeakValueDictionary()
        self.descriptors = Gate()
        self.learned = LruCache[Gate](1000)  # keeps those alive that know something
        self._lock = threading.RLock()

    def reset(self) -> None:
        """Start afresh in a forked child, where the parent's calls will never end."""
        for gate in [self.descriptors, *self._in_use.values()]:
            gate.lock = threading.RLock()
        self._in_use, self._lock = WeakValueDictionary(), threading.RLock()
        self.descriptors = Gate()

    def of(self, key: Hashable, cap: int | None) -> Gate:
        with self._lock:
            gate = self._in_use.get(key)
            if gate is None:
                gate = self._in_use[key] = Gate(cap)
            return gate


_gates = _Gates()
after_fork(_gates.reset)


class Admission:
    """One request's turn, across its attempts.

    Args:
        endpoint: With its key, it names the account.
        lane: What the service counts together: a model's name, or a kind of upload.
        cap: A fixed limit, or None to learn it.
        timeout: How long to wait in a queue that does not move.
        on_queue: Is told when a wait begins and ends.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        lane: str,
        cap: int | None,
        timeout: float,
        on_queue: Callable[[bool], None] = lambda is_queued: None,
    ) -> None:
        self._key = endpoint.root, *endpoint.secrets, lane, cap
        self._account, self._process = _gates.of(self._key, cap), _gates.descriptors
        self._turn, self._descriptor = Ticket(timeout), Ticket(timeout)
        self.on_queue = on_queue

    @property
    def moved_at(self) -> float:
        return self._account.moved_at

    @property
    def skipped_queue(self) -> bool:
        return self._turn.skipped_queue

    def acquire(self) -> Flow[None]:
        self._process.cap = descriptors.most_in_use()
        for gate, ticket in (self._account, self._turn), (self._process, self._descriptor):
            if not (gate.holds(ticket) or gate.try_enter(ticket)):
                yield from self._wait(gate, ticket)
        self._turn.note_sent()
        self.on_queue(False)

    def _wait(self, gate: Gate, ticket: Ticket) -> Flow[None]:
        wanted = "slot" if gate is self._account else "file descriptor"
        logger.info("Waiting for a %s: %d requests are in flight", wanted, gate.in_flight)
        self.on_queue(True)
        yield from _WaitForTurn(gate, ticket)
        if ticket.unclaimed_since is None:
            raise RateLimitError(
                f"No {wanted} came free in {ticket.timeout:g} s, and the requests ahead made no "
                "progress. Try again, or raise the time-out."
            )
        ticket.unclaimed_since = None
        if ticket.must_rest and gate is self._account:
            yield from Pause(REST_SECONDS)

    def answered(self) -> None:
        self._account.answered(self._turn)
        self._process.answered(self._descriptor)

    def note_progress(self, *, is_with_caller: bool) -> None:
        """Note that the reply has grown, or that its caller has read on."""
        self._account.moved_at = self._process.moved_at = now = monotonic()
        since = now if is_with_caller else None
        self._turn.with_caller_since = self._descriptor.with_caller_since = since

    def note_polling(self) -> None:
        self._turn.is_polling, self._turn.sent_order = True, None

    def has_company(self) -> bool:
        """Say whether other requests of ours may be the cause of a 429."""
        return self._account.has_company(self._turn)

    def step_back(self, named_limit: int | None) -> bool:
        """Lower the limit after a 429. Return True if the request now waits for one of ours."""
        if self._account.cap is not None:
            return False
        can_queue = self._account.in_flight > 1 and not self.skipped_queue
        self._account.lower(self._turn, named_limit)
        _gates.learned.put(self._key, self._account)
        if can_queue:
            self.release(moved=False)
        return can_queue

    def yield_descriptor(self) -> bool:
        """Use fewer descriptors. Return True if the request now waits for one of ours."""
        in_use = self._process.in_flight
        if in_use <= 1:
            return False
        self._process.lower(self._descriptor, max(1, in_use * 3 // 4))
        self._process.leave(self._descriptor)
        return True

    def release(self, *, moved: bool = True) -> None:
        if moved:
            self.note_progress(is_with_caller=False)
        self._process.leave(self._descriptor)
        self._account.leave(self._turn)


@dataclass
class _WaitForTurn(Step[None]):
    gate: Gate
    ticket: Ticket

    def run(self, session: Session) -> None:
        session.close()
        with suppress(RuntimeError):
            asyncio.get_running_loop()
            # Waiting would block the event loop, whose own calls may hold every slot.
            self.gate.admit(self.ticket)
            self.ticket.unclaimed_since, self.ticket.skipped_queue = monotonic(), True
            return
        woken = threading.Event()
        self.gate.enqueue(self.ticket, woken.set)
        woken.wait()

    async def arun(self, session: AsyncSession) -> None:
        await session.close()
        loop, woken = asyncio.get_running_loop(), asyncio.Event()
        self.gate.enqueue(self.ticket, lambda: loop.call_soon_threadsafe(woken.set))
        await woken.wait()
