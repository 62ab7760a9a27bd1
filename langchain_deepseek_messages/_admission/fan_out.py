"""Holds back concurrent requests that share a prefix, until the service has cached it (rule 5).

The service stores a shared prefix once two requests with it have ended, and needs some seconds for
that. So two requests lead, and the rest follow.
"""

import math
import threading
import time
from collections import OrderedDict
from collections.abc import Hashable, Sequence

from .._flow.steps import Flow, Signal, WaitFor
from .._support.lru import LruCache
from . import readers
from .ticket import Resource, State, Ticket

_LEADERS = 2
_BUILD_SECONDS = 5.0
_REMEMBER_SECONDS = 3600.0
_MAX_PREFIXES = 50_000


class Prefix(Resource):
    """The start of a prompt. Its holders are its leaders."""

    def __init__(self) -> None:
        super().__init__()
        self.answers = 0
        self.failures = 0
        self.warm_at = math.inf
        self.followers: OrderedDict[Signal, None] = OrderedDict()

    @property
    def has_its_leaders(self) -> bool:
        return len(self.holders) + self.answers >= _LEADERS

    @property
    def stuck_at(self) -> float:
        """When to give up on a leader whose hidden reader may be one of the followers."""
        unread = filter(readers.has_hidden_reader, list(self.holders))
        read_at = min((leader.since for leader in unread), default=math.inf)
        return read_at + readers.HIDDEN_READER_SECONDS

    def promote_follower(self) -> None:
        while self.followers and not self.has_its_leaders:
            signal, _ = self.followers.popitem(last=False)
            if signal.set():
                return

    def wake_followers(self) -> None:
        for signal in list(self.followers):
            signal.set()

    def turn_warm(self, moment: float) -> None:
        if moment < self.warm_at:
            self.warm_at = moment
            self.wake_followers()


class Prefixes:
    """The prefixes that an account has sent lately."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._known = LruCache[Prefix](_MAX_PREFIXES, _REMEMBER_SECONDS)

    def cold(self, marks: Sequence[Hashable]) -> list[Prefix]:
        """Return a prompt's prefixes beyond its longest warm one, longest first."""
        cold = []
        for mark in reversed(marks):
            prefix = self._known.get(mark) or Prefix()
            self._known.put(mark, prefix)
            if prefix.warm_at <= time.monotonic():
                break
            cold.append(prefix)
        return cold


class FanOut:
    """One request's part in a fan-out. It may follow, and then it leads what is still cold.

    Args:
        prefixes: Those of the request's account.
        marks: Keys for ever longer prefixes of the request's prompt.
    """

    def __init__(self, prefixes: Prefixes, marks: Sequence[Hashable]) -> None:
        self._prefixes = prefixes
        self._marks = marks
        self._led: list[Prefix] = []
        self._has_waited = False

    def wait(self, ticket: Ticket) -> Flow[None]:
        """Wait for the leaders, for one time-out at most. A retry does not wait again."""
        if self._has_waited:
            return
        self._has_waited = True
        deadline = time.monotonic() + ticket.timeout
        followed = None
        while True:
            with self._prefixes.lock:
                cold = self._prefixes.cold(self._marks)
                prefix = _worth_following(cold, has_followed=followed is not None)
                if prefix is None or time.monotonic() >= min(deadline, prefix.stuck_at):
                    self._lead(ticket, cold, followed)
                    return
                prefix.followers[signal := Signal()] = None
                failures = prefix.failures
                if followed:
                    followed.promote_follower()
            may_follow = yield from self._follow(ticket, prefix, signal, deadline)
            if not may_follow or prefix.failures > failures:
                deadline = -math.inf
            followed = prefix

    def note_answer(self, missed: int) -> None:
        """Record a whole reply, which found all but the `missed` longest prefixes cached."""
        now = time.monotonic()
        with self._prefixes.lock:
            for rank, prefix in enumerate(self._led):
                prefix.answers += 1
                if rank >= missed:
                    prefix.turn_warm(now)
                elif prefix.answers >= _LEADERS:
                    prefix.turn_warm(now + _BUILD_SECONDS)

    def dismiss_followers(self) -> None:
        with self._prefixes.lock:
            for prefix in self._led:
                prefix.failures += 1
                prefix.wake_followers()

    def leave(self, ticket: Ticket) -> None:
        """Stop leading. If that leaves too few leaders, a follower takes over."""
        with self._prefixes.lock:
            while self._led:
                prefix = self._led.pop()
                prefix.holders.discard(ticket)
                prefix.promote_follower()

    def _lead(self, ticket: Ticket, cold: list[Prefix], followed: Prefix | None) -> None:
        self._led = cold
        for prefix in cold:
            prefix.holders.add(ticket)
        if followed:
            followed.promote_follower()

    def _follow(self, ticket: Ticket, prefix: Prefix, signal: Signal, until: float) -> Flow[bool]:
        """Wait for news of a prefix. Return False at once if a stream is waiting for this call."""
        is_cancelled = True
        try:
            may_follow = not (yield from readers.held_up_by(ticket, prefix))
            if may_follow:
                ticket.waiting_for = prefix
                ticket.move_to(State.WAITING)
                seconds = min(until, prefix.stuck_at, prefix.warm_at) - time.monotonic()
                yield from WaitFor(signal, max(seconds, 0.0))
            is_cancelled = False
            return may_follow
        finally:
            ticket.waiting_for = None
            ticket.move_to(State.READY)
            with self._prefixes.lock:
                prefix.followers.pop(signal, None)
                if is_cancelled:  # perhaps just as it was promoted
                    prefix.promote_follower()


def _worth_following(cold: list[Prefix], *, has_followed: bool) -> Prefix | None:
    """A request that comes alone, after the leaders have ended, is no part of a fan-out."""
    led = (prefix for prefix in cold if prefix.has_its_leaders)
    return next((each for each in led if has_followed or each.holders or each.followers), None)
