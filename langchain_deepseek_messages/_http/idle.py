"""Idle connections to one origin. They are capped for the whole process, and expire unused."""

import asyncio
import math
import ssl
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary, ref

import httpx

from .._support.forking import after_fork, importing
from ..errors import InvalidRequestError
from . import descriptors
from .batched import BatchedReader
from .environment import proxy_for, ssl_context
from .timers import Timer

KEEP_ALIVE_SECONDS = 30.0
_LIMITS = httpx.Limits(keepalive_expiry=KEEP_ALIVE_SECONDS)

_Transport = TypeVar("_Transport", httpx.BaseTransport, httpx.AsyncBaseTransport)


@dataclass(eq=False)
class Connection(Generic[_Transport]):
    """A transport that holds at most one socket."""

    transport: _Transport
    reader: BatchedReader | None = None
    idle_since: float = 0.0


# The process's idle connections, oldest first, each with its owner.
_all_idle: WeakKeyDictionary[Connection[Any], ref["_Idle[Any]"]] = WeakKeyDictionary()
after_fork(_all_idle.clear)


def _evict_oldest() -> None:
    with suppress(KeyError, RuntimeError, StopIteration):  # another thread has just made room
        oldest = next(iter(_all_idle))
        owner, oldest.idle_since = _all_idle.pop(oldest)(), -math.inf
        if owner:
            owner.close_expired()


def _transport_maker(
    kind: Callable[..., _Transport], url: httpx.URL, *, speaks_socks: bool = True
) -> Callable[[], _Transport]:
    with importing:
        proxy = proxy_for(url)
        is_socks = proxy is not None and proxy.lower().startswith("socks")
        if is_socks and (not speaks_socks or not find_spec("socksio")):
            raise InvalidRequestError(
                "The environment names a SOCKS proxy. That needs `httpx[socks]` installed, and "
                'http_backend="httpx".'
            )
        # Reading the CA bundles is most of the cost of a first call.
        tls = ssl_context() if url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        return partial(kind, verify=tls, limits=_LIMITS, proxy=proxy)


class _Idle(Generic[_Transport]):
    """The newest is on the right. Deque operations are atomic, so there is no lock."""

    def __init__(self, url: httpx.URL) -> None:
        self._url = url
        self._make: Callable[[], _Transport] | None = None
        self._idle: deque[Connection[_Transport]] = deque()
        self._is_retired = False

    def close_expired(self) -> None:
        """Close those that are due, or have that done soon. Any thread may call this."""
        raise NotImplementedError

    def _newest(self) -> Connection[_Transport] | None:
        with suppress(IndexError):
            connection = self._idle.pop()
            _all_idle.pop(connection, None)
            return connection
        return None

    def _keep(self, connection: Connection[_Transport]) -> bool:
        if self._is_retired:
            return False
        if len(_all_idle) >= descriptors.most_idle():
            _evict_oldest()
        connection.idle_since = time.monotonic()
        _all_idle[connection] = ref(self)
        self._idle.append(connection)
        return True

    def _expired(self) -> Iterator[_Transport]:
        """Take out those that are due to be closed, which is all once these are retired."""
        moment = time.monotonic() - (0 if self._is_retired else KEEP_ALIVE_SECONDS)
        with suppress(IndexError):
            while self._idle[0].idle_since <= moment:
                connection = self._idle.popleft()
                _all_idle.pop(connection, None)
                yield connection.transport

    def _seconds_to_next_expiry(self) -> float | None:
        with suppress(IndexError):
            return self._idle[0].idle_since + KEEP_ALIVE_SECONDS - time.monotonic()
        return None


class IdleConnections(_Idle[httpx.BaseTransport]):
    _timer: Timer | None = None

    def take(self) -> Connection[httpx.BaseTransport]:
        self._make = self._make or _transport_maker(httpx.HTTPTransport, self._url)
        return self._newest() or Connection(self._make())

    def put(self, connection: Connection[httpx.BaseTransport]) -> None:
        if not self._keep(connection):
            connection.transport.close()
        elif self._timer is None:
            self._sweep()

    def close(self) -> None:
        self._is_retired = True
        if self._timer:
            self._timer.cancel()
        self._sweep()

    def close_expired(self) -> None:
        for transport in self._expired():
            transport.close()

    def _sweep(self) -> None:
        self._timer = None
        self.close_expired()
        seconds = self._seconds_to_next_expiry()
        if seconds is not None:
            self._timer = Timer(seconds, self._sweep)


class AsyncIdleConnections(_Idle[httpx.AsyncBaseTransport]):
    def __init__(self, url: httpx.URL, backend: str) -> None:
        super().__init__(url)
        self._backend = backend
        self._setting_up = asyncio.Lock()
        self._timer: asyncio.TimerHandle | None = None
        self._loop = asyncio.get_running_loop()
        self._sweeps: set[asyncio.Task[None]] = set()
        self._keeper = self._keep_until_shutdown()

    async def open(self) -> None:
        await anext(self._keeper)

    async def aclose(self) -> None:
        await self._keeper.aclose()

    async def take(self) -> Connection[httpx.AsyncBaseTransport]:
        if self._make is None:
            async with self._setting_up:
                self._make = self._make or await asyncio.to_thread(self._set_up)
        return self._newest() or Connection(self._make())

    async def put(self, connection: Connection[httpx.AsyncBaseTransport]) -> None:
        if not self._keep(connection):
            await connection.transport.aclose()
        elif self._timer is None:
            self._schedule_sweep()

    def close_expired(self) -> None:
        self._loop.call_soon_threadsafe(self._start_sweep)

    async def _keep_until_shutdown(self) -> AsyncGenerator[None, None]:
        """Close with the loop, which offers no other hook than closing its generators."""
        try:
            yield
        finally:
            self._is_retired = True
            await self._sweep()

    def _set_up(self) -> Callable[[], httpx.AsyncBaseTransport]:
        if self._backend == "httpx":
            return _transport_maker(httpx.AsyncHTTPTransport, self._url)
        with importing:
            from .aiohttp_transport import AiohttpTransport
        return _transport_maker(AiohttpTransport, self._url, speaks_socks=False)

    def _schedule_sweep(self) -> None:
        if self._timer:
            self._timer.cancel()
        seconds = self._seconds_to_next_expiry()
        self._timer = None if seconds is None else self._loop.call_later(seconds, self._start_sweep)

    def _start_sweep(self) -> None:
        self._sweeps.add(task := asyncio.create_task(self._sweep()))
        task.add_done_callback(self._sweeps.discard)

    async def _sweep(self) -> None:
        for transport in self._expired():
            await transport.aclose()
        self._schedule_sweep()
