"""Holds back concurrent requests that share a prefix, until the service has cached it.

The service stores a shared prefix once two requests with it have ended, and needs some seconds for
that. So two requests lead, and the rest follow.
"""

import math
import threading
import time
from collections import OrderedDict
from collections.abc import Hashable, Sequence

from .._flow.signals import Signal, WaitFor
from .._flow.steps import Flow
from .._support.lru import LruCache
from .deadlocks import SUSPECT_SECONDS
from .slot import Slot

_LEADERS = 2
_BUILD_SECONDS = 5.0
_REMEMBER_SECONDS = 3600.0
_MAX_PREFIXES = 50_000


class Prefix:
    __slots__ = ("ended", "followers", "leaders", "warm_at")

    def __init__(self) -> None:
        self.leaders: set[Slot] = set()
        self.ended = 0
        self.warm_at = math.inf
        self.followers: OrderedDict[Signal, None] = OrderedDict()

    @property
    def has_its_leaders(self) -> bool:
        return len(self.leaders) + self.ended >= _LEADERS

    @property
    def stuck_at(self) -> float:
        """When to give up on a leader whose hidden reader may be one of the followers."""
        unread_since = (slot.since for slot in list(self.leaders) if slot.has_hidden_reader)
        return min(unread_since, default=math.inf) + SUSPECT_SECONDS

    def promote_follower(self) -> None:
        while self.followers and not self.has_its_leaders:
            if self.followers.popitem(last=False)[0].set():
                return

    def turn_warm(self, moment: float) -> None:
        if moment < self.warm_at:
            self.warm_at = moment
            for signal in list(self.followers):
                signal.set()


class Prefixes:
    """A request is given as its marks: keys for ever longer prefixes of its prompt."""

    def __init__(self) -> None:
        self._known = LruCache[Prefix](_MAX_PREFIXES, _REMEMBER_SECONDS)
        self._lock = threading.RLock()

    def wait(self, slot: Slot, marks: Sequence[Hashable], seconds: float) -> Flow[list[Prefix]]:
        """Wait at most `seconds` for the leaders. Return the prefixes that are still cold."""
        deadline, followed = time.monotonic() + seconds, None
        while True:
            with self._lock:
                cold = self._cold(marks)
                prefix = _worth_waiting_for(cold, has_waited=followed is not None)
                if prefix is None or time.monotonic() >= min(deadline, prefix.stuck_at):
                    return _lead(slot, cold, followed)
                prefix.followers[signal := Signal()] = None
                if followed:
                    followed.promote_follower()
                left = min(deadline, prefix.stuck_at, prefix.warm_at) - time.monotonic()
            yield from self._follow(followed := prefix, signal, max(left, 0.0))

    def end(self, slot: Slot, cold: list[Prefix], *, was_answered: bool, missed: int) -> None:
        """Take in the end of a request, which found all but its `missed` longest marks cached."""
        now = time.monotonic()
        with self._lock:
            for rank, prefix in enumerate(cold):
                prefix.leaders.discard(slot)
                prefix.ended += was_answered
                if rank >= missed:
                    prefix.turn_warm(now)
                elif prefix.ended >= _LEADERS:
                    prefix.turn_warm(now + _BUILD_SECONDS)
                prefix.promote_follower()

    def _cold(self, marks: Sequence[Hashable]) -> list[Prefix]:
        """Return the prefixes beyond the longest warm one, longest first."""
        cold = []
        for mark in reversed(marks):
            prefix = self._known.get(mark) or Prefix()
            self._known.put(mark, prefix)
            if prefix.warm_at <= time.monotonic():
                break
            cold.append(prefix)
        return cold

    def _follow(self, prefix: Prefix, signal: Signal, seconds: float) -> Flow[None]:
        has_woken = False
        try:
            yield from WaitFor(signal, seconds)
            has_woken = True
        finally:
            with self._lock:
                prefix.followers.pop(signal, None)
                if not has_woken:  # it may have been cancelled just as it was promoted
                    prefix.promote_follower()


def _worth_waiting_for(cold: list[Prefix], *, has_waited: bool) -> Prefix | None:
    """A request that comes alone, after the leaders have ended, is no part of a fan-out."""
    led = (prefix for prefix in cold if prefix.has_its_leaders)
    return next((each for each in led if has_waited or each.leaders or each.followers), None)


def _lead(slot: Slot, cold: list[Prefix], followed: Prefix | None) -> list[Prefix]:
    for prefix in cold:
        prefix.leaders.add(slot)
    if followed:
        followed.promote_follower()
    return cold
