"""Flows that open a response and read it, under size limits and a progress deadline."""

import random
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import TypeVar
from weakref import WeakSet

import httpx

from ..errors import DeepSeekError, MalformedResponseError
from .endpoint import Endpoint
from .failures import classify, translated
from .session import HttpRequest
from .steps import Flow, Pause, Read, Send

T = TypeVar("T")

MAX_ERROR_BYTES = 64 * 2**10
MAX_RETRY_AFTER_SECONDS = 60.0
_FIRST_BACKOFF_SECONDS = 0.5
_MAX_BACKOFF_SECONDS = 8.0
_DRAIN_SECONDS = 0.5
_PLAIN_READ = Read()

_known_to_end: WeakSet[object] = WeakSet()


class Deadline:
    """The longest wait without progress.

    httpx's read time-out starts again with every keep-alive. It is exact until one has come; only
    then does a read carry a limit of its own, so a healthy stream sets no timers.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._last_progress = monotonic()

    def next_read(self, *, progressed: bool) -> Read:
        now = monotonic()
        if progressed:
            self._last_progress = now
            return _PLAIN_READ
        left = self._seconds - (now - self._last_progress)
        if left <= 0:
            raise TimeoutError
        return _PLAIN_READ if left > 0.99 * self._seconds else Read(left)


def open_response(request: HttpRequest, endpoint: Endpoint) -> Flow[httpx.Response]:
    """Return a 2xx response with its body unread, or raise the error that came instead."""
    with translated(endpoint, request.timeout):
        response = yield from Send(request)
    if response.is_success:
        return response
    body = b""
    with suppress(DeepSeekError), translated(endpoint, request.timeout):  # the status still counts
        body = yield from read_body(response, MAX_ERROR_BYTES, request.timeout)
    raise classify(response, body, endpoint)


def read_body(response: httpx.Response, limit: int, seconds: float) -> Flow[bytes]:
    """Read a whole body within `seconds`, stopping at `limit` bytes."""
    check_encoding(response)
    deadline = Deadline(seconds)
    body = bytearray()
    while len(body) < limit:
        data = yield from deadline.next_read(progressed=False)
        if not data:
            break
        body += data
    return bytes(body[:limit])


def check_encoding(response: httpx.Response) -> None:
    """Refuse compression that we did not ask for: one read of it could fill the memory."""
    if response.headers.get("content-encoding", "").lower() not in ("", "identity", "gzip"):
        raise MalformedResponseError("The reply is compressed with something other than gzip.")


def drain(response: httpx.Response) -> Flow[None]:
    """Read the end of a finished reply, so that its connection can be used again.

    Some gateways never end the body, so the wait is short. That takes a timer, which a connection
    is spared once it has shown that it does end them.
    """
    connection = response.extensions.get("network_stream", response)
    read = _PLAIN_READ if connection in _known_to_end else Read(_DRAIN_SECONDS)
    with suppress(httpx.RequestError, OSError):
        for _ in range(3):  # a gateway may add `[DONE]` or a last keep-alive
            if not (yield from read):
                _known_to_end.add(connection)
                return


def with_retries(
    attempt: Callable[[], Flow[T]], max_retries: int, can_repeat: Callable[[], bool] = lambda: True
) -> Flow[T]:
    """Run a flow again after a transient failure."""
    for retries in range(max_retries):
        try:
            return (yield from attempt())
        except DeepSeekError as error:
            if not (error.is_retryable and can_repeat()):
                raise
            seconds = _backoff(retries, error.retry_after)
        yield from Pause(seconds)
    return (yield from attempt())


def _backoff(retries: int, retry_after: float | None) -> float:
    if retry_after is not None:
        return min(retry_after, MAX_RETRY_AFTER_SECONDS)
    ceiling = min(_FIRST_BACKOFF_SECONDS * 2 ** min(retries, 10), _MAX_BACKOFF_SECONDS)
    return random.uniform(ceiling / 2, ceiling)
