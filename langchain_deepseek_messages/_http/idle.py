"""Idle connections to one origin. They are capped for the whole process, and expire unused."""

import asyncio
import ssl
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from time import monotonic
from typing import Generic, TypeVar
from weakref import WeakSet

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
    tap: BatchedReader | None = None
    idle_since: float = 0.0


_all_idle: WeakSet[object] = WeakSet()
after_fork(_all_idle.clear)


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

    def _newest(self) -> Connection[_Transport] | None:
        with suppress(IndexError):
            connection = self._idle.pop()
            _all_idle.discard(connection)
            return connection
        return None

    def _keep(self, connection: Connection[_Transport]) -> bool:
        if self._is_retired or len(_all_idle) >= descriptors.most_idle():
            return False
        connection.idle_since = monotonic()
        _all_idle.add(connection)
        self._idle.append(connection)
        return True

    def _expired(self) -> Iterator[_Transport]:
        """Take out those that are due to be closed, which is all once the shelf is retired."""
        moment = monotonic() - (0 if self._is_retired else KEEP_ALIVE_SECONDS)
        with suppress(IndexError):
            while self._idle[0].idle_since <= moment:
                connection = self._idle.popleft()
                _all_idle.discard(connection)
                yield connection.transport

    def _seconds_to_next_expiry(self) -> float | None:
        with suppress(IndexError):
            return self._idle[0].idle_since + KEEP_ALIVE_SECONDS - monotonic()
        return None


class IdleConnections(_Idle[httpx.BaseTransport]):
    _alarm: Timer | None = None

    def take(self) -> Connection[httpx.BaseTransport]:
        self._make = self._make or _transport_maker(httpx.HTTPTransport, self._url)
        return self._newest() or Connection(self._make())

    def put(self, connection: Connection[httpx.BaseTransport]) -> None:
        if not self._keep(connection):
            connection.transport.close()
        elif self._alarm is None:
            self._sweep()

    def close(self) -> None:
        self._is_retired = True
        if self._alarm:
            self._alarm.cancel()
        self._sweep()

    def _sweep(self) -> None:
        self._alarm = None
        for transport in self._expired():
            transport.close()
        seconds = self._seconds_to_next_expiry()
        if seconds is not None:
            self._alarm = Timer(seconds, self._sweep)


class AsyncIdleConnections(_Idle[httpx.AsyncBaseTransport]):
    def __init__(self, url: httpx.URL, backend: str) -> None:
        super().__init__(url)
        self._backend = backend
        self._setting_up = asyncio.Lock()
        self._timer: asyncio.TimerHandle | None = None
        self._sweeping: asyncio.Task[None] | None = None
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

    async def _keep_until_shutdown(self) -> AsyncGenerator[None, None]:
        """Close the shelf with its loop, which offers no other hook than closing its generators."""
        try:
            yield
        finally:
            self._is_retired = True
            if self._timer:
                self._timer.cancel()
            await self._sweep()

    def _set_up(self) -> Callable[[], httpx.AsyncBaseTransport]:
        if self._backend == "httpx":
            return _transport_maker(httpx.AsyncHTTPTransport, self._url)
        with importing:
            from .aiohttp_transport import AiohttpTransport
        return _transport_maker(AiohttpTransport, self._url, speaks_socks=False)

    def _schedule_sweep(self) -> None:
        seconds, loop = self._seconds_to_next_expiry(), asyncio.get_running_loop()
        self._timer = None if seconds is None else loop.call_later(seconds, self._start_sweep)

    def _start_sweep(self) -> None:
        self._sweeping = asyncio.create_task(self._sweep())

    async def _sweep(self) -> None:
        for transport in self._expired():
            await transport.aclose()
        self._schedule_sweep()
