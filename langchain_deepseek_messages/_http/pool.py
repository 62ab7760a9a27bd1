"""A model's connections.

httpcore's pool scans all its connections on every request, which is quadratic when hundreds of
streams run at once. So each request borrows a transport of its own, which holds one connection.
Taking and returning one costs the same at any concurrency, and there is no cap.
"""

import asyncio
import os
import ssl
import time
import urllib.request
import weakref
from collections import deque
from collections.abc import AsyncGenerator, Iterator
from contextlib import suppress
from functools import cache
from typing import Any, Generic, TypeVar

import httpx

_KEEP_ALIVE_SECONDS = 30.0
_LIMITS = httpx.Limits(keepalive_expiry=_KEEP_ALIVE_SECONDS)

_Transport = TypeVar("_Transport", httpx.HTTPTransport, httpx.AsyncHTTPTransport)
_Origin = tuple[str, bytes]


@cache
def _ssl_context() -> ssl.SSLContext:
    return httpx.create_ssl_context()


def _transport_options(origin: _Origin) -> dict[str, Any]:
    """This can block: it reads the CA bundle, and on some systems their proxy settings."""
    scheme, host = origin
    proxies = urllib.request.getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(host.decode()):
        proxy = None
    elif "://" not in proxy:
        proxy = f"http://{proxy}"
    return {"verify": _ssl_context(), "limits": _LIMITS, "proxy": proxy}


class _Shelf(Generic[_Transport]):
    """Idle transports, newest on the right. Deque operations are atomic, so there is no lock."""

    def __init__(self, origin: _Origin) -> None:
        self._origin = origin
        self._options: dict[str, Any] | None = None
        self._idle: deque[tuple[float, _Transport]] = deque()
        self._retired = False

    def _newest(self) -> _Transport | None:
        try:
            return self._idle.pop()[1]
        except IndexError:
            return None

    def _shelve(self, transport: _Transport) -> Iterator[_Transport]:
        """Keep a transport, and yield those that are now due to be closed."""
        now = time.monotonic()
        self._idle.append((now, transport))
        return self._idle_since(now if self._retired else now - _KEEP_ALIVE_SECONDS)

    def _retire(self) -> Iterator[_Transport]:
        """Yield every transport. Those in use are closed as they come back."""
        self._retired = True
        return self._idle_since(time.monotonic())

    def _idle_since(self, moment: float) -> Iterator[_Transport]:
        with suppress(IndexError):
            while self._idle[0][0] <= moment:
                yield self._idle.popleft()[1]


class Shelf(_Shelf[httpx.HTTPTransport]):
    def take(self) -> httpx.HTTPTransport:
        self._options = self._options or _transport_options(self._origin)
        return self._newest() or httpx.HTTPTransport(**self._options)

    def put(self, transport: httpx.HTTPTransport) -> None:
        for stale in self._shelve(transport):
            stale.close()

    def close(self) -> None:
        for transport in self._retire():
            transport.close()


class AsyncShelf(_Shelf[httpx.AsyncHTTPTransport]):
    def __init__(self, origin: _Origin) -> None:
        super().__init__(origin)
        self._setting_up = asyncio.Lock()

    async def take(self) -> httpx.AsyncHTTPTransport:
        if self._options is None:
            async with self._setting_up:
                if self._options is None:
                    self._options = await asyncio.to_thread(_transport_options, self._origin)
        return self._newest() or httpx.AsyncHTTPTransport(**self._options)

    async def put(self, transport: httpx.AsyncHTTPTransport) -> None:
        for stale in self._shelve(transport):
            await stale.aclose()

    async def keep_until_shutdown(self) -> AsyncGenerator[None, None]:
        """A loop closes its suspended generators when it ends; it offers no other such hook."""
        try:
            yield
        finally:
            for transport in self._retire():
                await transport.aclose()


class Pool:
    """Creates shelves lazily: for each origin, one for threads and one for each event loop.

    Pickles from 0.1.0 name this class, so it must stay importable from here.
    """

    def __init__(self) -> None:
        # By process too, since a forked child needs sockets of its own.
        self._shelves: dict[tuple[int, _Origin], Shelf] = {}
        self._async_shelves: dict[
            tuple[asyncio.AbstractEventLoop, _Origin], tuple[AsyncShelf, AsyncGenerator[None, None]]
        ] = {}
        weakref.finalize(self, _close_shelves, self._shelves)

    def shelf(self, url: httpx.URL) -> Shelf:
        key = os.getpid(), (url.scheme, url.netloc)
        return self._shelves.get(key) or self._shelves.setdefault(key, Shelf(key[1]))

    async def async_shelf(self, url: httpx.URL) -> AsyncShelf:
        key = asyncio.get_running_loop(), (url.scheme, url.netloc)
        if key not in self._async_shelves:
            for other in list(self._async_shelves):
                if other[0].is_closed():
                    self._async_shelves.pop(other, None)
            shelf = AsyncShelf(key[1])
            self._async_shelves[key] = shelf, (keeper := shelf.keep_until_shutdown())
            await anext(keeper)
        return self._async_shelves[key][0]

    def close(self) -> None:
        _close_shelves(self._shelves)

    async def aclose(self) -> None:
        self.close()
        for key in list(self._async_shelves):
            if key[0] is asyncio.get_running_loop() and (
                entry := self._async_shelves.pop(key, None)
            ):
                await entry[1].aclose()

    # Connections are no part of a model's value: copies start without, and comparisons skip them.
    def __reduce__(self) -> tuple[type["Pool"], tuple[()]]:
        return Pool, ()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pool)


def _close_shelves(shelves: dict[tuple[int, _Origin], Shelf]) -> None:
    for key in list(shelves):
        if key[0] == os.getpid() and (shelf := shelves.pop(key, None)):
            shelf.close()
