"""An account, which is an endpoint and a credential.

An `Account` owns all that outlives a call: its queues, and what has been learned about it. An `Api`
is an account as one call uses it, and sends the requests whose answer is one JSON object.
"""

import threading
import time
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from pydantic import BaseModel, ConfigDict, ValidationError

from ._admission.admission import Admission
from ._admission.budget import Budget, Claim
from ._admission.fan_out import Prefixes
from ._admission.slots import Lane
from ._flow.jobs import RunningJobs
from ._flow.steps import Flow
from ._http.endpoint import Endpoint
from ._http.failures import translated
from ._http.responses import Deadline, open_response, read_body
from ._http.session import HttpRequest
from ._support.forking import after_fork
from ._support.lru import LruCache
from .errors import InvalidResponseError

_MINUTE = 60
_HOUR = 60 * _MINUTE
_DAY = 24 * _HOUR
_LONGEST_UPLOAD = 30 * _DAY
_MAX_ATTACHMENTS = 50_000
_MAX_IDLE_ACCOUNTS = 10_000

_MAX_ANSWER_BYTES = 8 * 2**20


class Account:
    """What is remembered about an account. None of it changes another account's requests."""

    def __init__(self) -> None:
        self.needs_placeholder = LruCache[bool](100, _HOUR)
        """The models whose gateway removes blank thinking blocks."""
        self.message_ids = LruCache[bool](1000, _DAY)
        self.payloads = LruCache[Any](_MAX_ATTACHMENTS, _DAY)
        """The facts about each attachment, which every turn needs."""
        self.converted_images = LruCache[bytes](64 * 2**20, 10 * _MINUTE)
        """Their bytes, which few turns need."""
        self.upload_records = LruCache[bytes](_MAX_ATTACHMENTS, _LONGEST_UPLOAD)
        self.page_counts = LruCache[Any](_MAX_ATTACHMENTS, _DAY)
        """Those of the documents that were sent under a budget."""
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


class JsonAnswer(BaseModel):
    """The base of the service's answers. Fields that we do not know are passed over."""

    model_config = ConfigDict(frozen=True, hide_input_in_errors=True, defer_build=True)


A = TypeVar("A", bound=JsonAnswer)


@dataclass(frozen=True)
class Api:
    endpoint: Endpoint
    account: Account
    timeout: float
    max_retries: int
    outage_timeout: float | None

    def with_header(self, name: str, value: str) -> "Api":
        return replace(self, endpoint=self.endpoint.with_header(name, value))

    def with_files(self) -> "Api":
        return replace(self, endpoint=self.endpoint.with_files())

    def admission(
        self, kind: str, cap: int | None = None, claims: Mapping[Budget, Claim] | None = None
    ) -> Admission:
        """Return a request's way through the queues of the lane for its kind."""
        lane = self.account.lane(kind)
        return Admission(
            lane, cap, self.timeout, self.max_retries, self.outage_timeout, claims or {}
        )

    def call(self, name: str, method: str, url: str, shape: type[A], **payload: Any) -> Flow[A]:
        """Like `call_once`, but repeat the request after a transient failure."""
        admission = self.admission(name)

        def attempt() -> Flow[A]:
            answer = yield from self.call_once(name, method, url, shape, **payload)
            admission.note_answer()  # which lets a learned limit creep back up
            return answer

        return admission.send(attempt)

    def call_once(
        self, name: str, method: str, url: str, shape: type[A], **payload: Any
    ) -> Flow[A]:
        """Send one request, and return its answer.

        Args:
            name: What errors call the request.
            method: The HTTP method.
            url: The whole URL.
            shape: The class of the answer.
            **payload: httpx's `content`, `params`, `data` and `files`.
        """
        request = HttpRequest(method, url, self.endpoint.headers, self.timeout, payload)
        response = yield from open_response(request, self.endpoint)
        with translated(self.endpoint, self.timeout, response):
            body = yield from read_body(response, _MAX_ANSWER_BYTES, Deadline(self.timeout))
            try:
                return shape.model_validate_json(b"{}" if response.status_code == 204 else body)
            except ValidationError as cause:
                raise InvalidResponseError(
                    f"The {name} answered HTTP {response.status_code} with something other than "
                    "the expected JSON. Check base_url and any gateway."
                ) from cause
