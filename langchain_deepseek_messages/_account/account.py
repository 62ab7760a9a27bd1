"""The one owner of all that outlives a call."""

import threading
import time
from collections.abc import Hashable
from typing import Any
from weakref import WeakValueDictionary

from .._admission.fan_out import Prefixes
from .._admission.slots import Lane
from .._flow.jobs import RunningJobs
from .._http.endpoint import Endpoint
from .._support.forking import after_fork
from .._support.lru import LruCache

_MINUTE = 60
_HOUR = 60 * _MINUTE
_DAY = 24 * _HOUR
_LONGEST_UPLOAD = 30 * _DAY
_MAX_ATTACHMENTS = 50_000
_MAX_IDLE_ACCOUNTS = 10_000


class Account:
    """An endpoint and a credential. What one account learns never changes another's request."""

    def __init__(self) -> None:
        self.needs_placeholder = LruCache[bool](100, _HOUR)
        """The models whose gateway removes blank thinking blocks."""
        self.message_ids = LruCache[bool](1000, _DAY)
        self.payloads = LruCache[Any](_MAX_ATTACHMENTS, _DAY)
        """The facts about each attachment, which every turn needs."""
        self.converted_images = LruCache[bytes](64 * 2**20, 10 * _MINUTE)
        """Their bytes, which few turns need."""
        self.upload_records = LruCache[bytes](_MAX_ATTACHMENTS, _LONGEST_UPLOAD)
        self.refused_attachments = LruCache[Any](10_000, _DAY)
        self.no_files_route_until = 0.0
        self.storage_cleaned_at = 0.0
        self.uploads = RunningJobs()
        self.prefixes = Prefixes()
        self.misses = LruCache[int](1000, _MINUTE)
        """How many concurrent requests have missed the cache, by a prefix that they share."""
        self.has_warned_of_misses = False
        self._lanes: dict[str, Lane] = {}

    def lane(self, kind: str) -> Lane:
        """Return the queues for what the service counts together, such as calls to one model."""
        return self._lanes.get(kind) or self._lanes.setdefault(kind, Lane())

    def forget_running_calls(self) -> None:
        """Start afresh in a forked child, where the parent's calls will never end."""
        for lane in self._lanes.values():
            lane.renew_locks()
        self._lanes = {}
        self.uploads = RunningJobs()
        self.prefixes = Prefixes()


class _Accounts:
    """The accounts that are in use, and those that were used most recently."""

    def __init__(self) -> None:
        self._all: WeakValueDictionary[Hashable, Account] = WeakValueDictionary()
        self._kept = LruCache[Account](_MAX_IDLE_ACCOUNTS, _LONGEST_UPLOAD)
        self._lock = threading.RLock()
        self._swept_at = time.monotonic()

    def of(self, endpoint: Endpoint) -> Account:
        key = endpoint.account_id
        with self._lock:
            account = self._all.get(key) or self._all.setdefault(key, Account())
            self._kept.put(key, account)
            if time.monotonic() - self._swept_at > _MINUTE:
                self._sweep()
        return account

    def after_fork(self) -> None:
        self._lock = threading.RLock()
        for account in self._all.values():
            account.forget_running_calls()

    def _sweep(self) -> None:
        """Free the one heavy thing that an idle account holds."""
        self._swept_at = time.monotonic()
        for account in self._all.values():
            account.converted_images.discard_expired()


accounts = _Accounts()
after_fork(accounts.after_fork)
