"""A model's connections.

httpcore's pool scans all its connections on every request, which is quadratic when hundreds of
streams run at once. So each request borrows a transport of its own, which holds one connection.
Taking and returning one costs the same at any concurrency. Idle connections are capped for the
whole process, and are closed when they have gone unused for a while.
"""

import asyncio
import math
import os
import ssl
import time
import weakref
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any, Generic, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import httpx

from .._flow.timers import Timer
from .._support.forking import after_fork, importing
from ..errors import InvalidRequestError
from . import descriptors
from .batched import BatchedReader
from .environment import proxy_for, ssl_context

KEEP_ALIVE_SECONDS = 30.0
_LIMITS = httpx.Limits(keepalive_expiry=KEEP_ALIVE_SECONDS)

_Transport = TypeVar("_Transport", httpx.BaseTransport, httpx.AsyncBaseTransport)


class Route(NamedTuple):
    """What connections must have in common to stand in for each other."""

    scheme: str
    host: str
    port: int | None
    proxy: str | None
    """None leaves it to the environment."""

    @classmethod
    def to(cls, url: httpx.URL, proxy: str | None) -> "Route":
        return cls(url.scheme, url.host, url.port, proxy)


@dataclass(eq=False)
class Connection(Generic[_Transport]):
    """A transport that holds at most one socket."""

    transport: _Transport
    home: Any  # the idle connections, blocking or async, that it goes back to
    reader: BatchedReader | None = None
    idle_since: float = 0.0


# The process's idle connections, oldest first.
_all_idle: WeakKeyDictionary[Connection[Any], None] = WeakKeyDictionary()
after_fork(_all_idle.clear)


def _evict_oldest() -> None:
    with suppress(KeyError, RuntimeError, StopIteration):  # another thread has just made room
        oldest = next(iter(_all_idle))
        del _all_idle[oldest]
        oldest.idle_since = -math.inf
        oldest.home.close_expired()


def _transport_maker(
    kind: Callable[..., _Transport], route: Route, *, speaks_socks: bool = True
) -> Callable[[], _Transport]:
    with importing:
        proxy = route.proxy or proxy_for(
            httpx.URL(scheme=route.scheme, host=route.host, port=route.port)
        )
        is_socks = proxy is not None and proxy.lower().startswith("socks")
        if is_socks and (not speaks_socks or not find_spec("socksio")):
            raise InvalidRequestError(
                'A SOCKS proxy needs `httpx[socks]` installed, and http_backend="httpx".'
            )
        # Reading the CA bundles is most of the cost of a first call.
        tls = ssl_context() if route.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        return partial(kind, verify=tls, limits=_LIMITS, proxy=proxy)


class _Idle(Generic[_Transport]):
    """The newest is on the right. Deque operations are atomic, so there is no lock."""

    def __init__(self, route: Route, call_later: Callable[..., Timer | asyncio.Handle]) -> None:
        self._route = route
        self._make: Callable[[], _Transport] | None = None
        self._idle: deque[Connection[_Transport]] = deque()
        self._call_later = call_later
        self._timer: Timer | asyncio.Handle | None = None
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
        _all_idle[connection] = None
        self._idle.append(connection)
        self._ensure_timer()
        return True

    def _sweep(self) -> Iterator[_Transport]:
        """Take out those that are due, which is all once these are retired, and time the next."""
        timer, self._timer = self._timer, None
        if timer:
            timer.cancel()
        moment = time.monotonic() - (0 if self._is_retired else KEEP_ALIVE_SECONDS)
        with suppress(IndexError):
            while self._idle[0].idle_since <= moment:
                connection = self._idle.popleft()
                _all_idle.pop(connection, None)
                yield connection.transport
        self._ensure_timer()

    def _ensure_timer(self) -> None:
        if self._timer is None:
            with suppress(IndexError):
                seconds = self._idle[0].idle_since + KEEP_ALIVE_SECONDS - time.monotonic()
                self._timer = self._call_later(seconds, self.close_expired)


class IdleConnections(_Idle[httpx.BaseTransport]):
    def __init__(self, route: Route) -> None:
        super().__init__(route, Timer)

    def take(self) -> Connection[httpx.BaseTransport]:
        self._make = self._make or _transport_maker(httpx.HTTPTransport, self._route)
        return self._newest() or Connection(self._make(), self)

    def put(self, connection: Connection[httpx.BaseTransport]) -> None:
        if not self._keep(connection):
            connection.transport.close()

    def close(self) -> None:
        self._is_retired = True
        self.close_expired()

    def close_expired(self) -> None:
        for transport in self._sweep():
            transport.close()


class AsyncIdleConnections(_Idle[httpx.AsyncBaseTransport]):
    def __init__(self, route: Route, backend: str) -> None:
        self._loop = asyncio.get_running_loop()
        super().__init__(route, self._loop.call_later)
        self._backend = backend
        self._setting_up: asyncio.Event | None = None
        self._closing: set[asyncio.Task[None]] = set()
        self._keeper = self._keep_until_shutdown()

    async def open(self) -> None:
        await anext(self._keeper)

    async def aclose(self) -> None:
        await self._keeper.aclose()

    async def take(self) -> Connection[httpx.AsyncBaseTransport]:
        while self._make is None:
            await (self._setting_up.wait() if self._setting_up else self._set_up_for_all())
        return self._newest() or Connection(self._make(), self)

    async def _set_up_for_all(self) -> None:
        """Wake all who wait at once. A lock would let one go for each turn of a busy loop."""
        self._setting_up = done = asyncio.Event()
        try:
            self._make = await asyncio.to_thread(self._set_up)
        finally:
            self._setting_up = None
            done.set()

    async def put(self, connection: Connection[httpx.AsyncBaseTransport]) -> None:
        if not self._keep(connection):
            await connection.transport.aclose()

    def close_expired(self) -> None:
        self._loop.call_soon_threadsafe(self._start_closing)

    async def _keep_until_shutdown(self) -> AsyncGenerator[None, None]:
        """Close with the loop, which offers no other hook than closing its generators."""
        try:
            yield
        finally:
            self._is_retired = True
            await self._aclose_expired()

    def _set_up(self) -> Callable[[], httpx.AsyncBaseTransport]:
        if self._backend == "httpx":
            return _transport_maker(httpx.AsyncHTTPTransport, self._route)
        with importing:
            from .aiohttp_transport import AiohttpTransport
        return _transport_maker(AiohttpTransport, self._route, speaks_socks=False)

    def _start_closing(self) -> None:
        self._closing.add(task := asyncio.create_task(self._aclose_expired()))
        task.add_done_callback(self._closing.discard)

    async def _aclose_expired(self) -> None:
        for transport in self._sweep():
            await transport.aclose()


class Pool:
    """Keeps idle connections by route: those of threads, and those of each event loop.

    Stored pickles of a model name this class, so it must stay importable from here.
    """

    def __init__(self) -> None:
        # By process too, since a forked child needs sockets of its own.
        self._idle: dict[tuple[int, Route], IdleConnections] = {}
        self._async_idle: dict[
            tuple[asyncio.AbstractEventLoop, Route, str], AsyncIdleConnections
        ] = {}
        weakref.finalize(self, _close_all, self._idle)

    def idle_at(self, route: Route) -> IdleConnections:
        key = os.getpid(), route
        return self._idle.get(key) or self._idle.setdefault(key, IdleConnections(route))

    async def async_idle_at(self, route: Route, backend: str) -> AsyncIdleConnections:
        key = asyncio.get_running_loop(), route, backend
        if key not in self._async_idle:
            for other in list(self._async_idle):
                if other[0].is_closed():
                    self._async_idle.pop(other, None)
            self._async_idle[key] = idle = AsyncIdleConnections(route, backend)
            await idle.open()
        return self._async_idle[key]

    def close(self) -> None:
        _close_all(self._idle)

    async def aclose(self) -> None:
        self.close()
        loop = asyncio.get_running_loop()
        for key in list(self._async_idle):
            idle = self._async_idle.pop(key, None) if key[0] is loop else None
            if idle:
                await idle.aclose()

    # Connections are no part of a model's value: copies start without, and comparisons skip them.
    def __reduce__(self) -> tuple[type["Pool"], tuple[()]]:
        return Pool, ()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pool)


def _close_all(by_route: dict[tuple[int, Route], IdleConnections]) -> None:
    for key in list(by_route):
        idle = by_route.pop(key, None) if key[0] == os.getpid() else None
        if idle:
            idle.close()
