"""Flows that open a response and read it, under size limits and a progress deadline."""

import math
import time
from contextlib import suppress

import httpx

from .._flow.steps import Flow
from ..errors import DeepSeekError, MalformedResponseError
from .endpoint import Endpoint
from .failures import classify, translated
from .session import HttpRequest, Read, Send

MAX_ERROR_BYTES = 64 * 2**10
_DRAIN_SECONDS = 0.25
_PLAIN_READ = Read()


class Deadline:
    """The longest wait without progress.

    httpx's read time-out starts again with every keep-alive. It is exact until one has come; only
    then does a read carry a limit of its own, so a healthy stream sets no timers.
    """

    def __init__(self, seconds: float, since: float = math.inf) -> None:
        now = time.monotonic()
        self._seconds = seconds
        # A slow upload may have used all the time, so a tenth is always left.
        self._last_progress = max(min(since, now), now - 0.9 * seconds)

    def next_read(self, *, progressed: bool) -> Read:
        now = time.monotonic()
        if progressed:
            self._last_progress = now
            return _PLAIN_READ
        left = self._seconds - (now - self._last_progress)
        if left <= 0:
            raise TimeoutError
        return _PLAIN_READ if left > 0.99 * self._seconds else Read(left)


def open_response(request: HttpRequest, endpoint: Endpoint) -> Flow[httpx.Response]:
    """Return a 2xx response with its body unread, or raise the error that came instead."""
    try:
        response: httpx.Response = yield Send(request)
    except Exception:
        with translated(endpoint, request.timeout):  # only now, so that a waiting call holds less
            raise
    if response.is_success:
        return response
    body = b""
    with suppress(DeepSeekError), translated(endpoint, request.timeout):  # the status still counts
        body = yield from read_body(response, MAX_ERROR_BYTES, Deadline(request.timeout))
    raise classify(response, body, endpoint)


def read_body(response: httpx.Response, limit: int, deadline: Deadline) -> Flow[bytes]:
    """Read a whole body by the deadline, stopping at `limit` bytes."""
    check_encoding(response)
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

    Some gateways never end the body, so the wait is short.
    """
    if response.http_version != "HTTP/1.1":  # later versions keep the connection anyway
        return
    with suppress(Exception):  # the reply is complete, whatever happens to its connection
        for _ in range(3):  # a gateway may add `[DONE]` or a last keep-alive
            if not (yield from Read(_DRAIN_SECONDS)):
                return
