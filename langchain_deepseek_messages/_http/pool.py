"""A model's HTTP clients.

httpcore's pool scans all its connections on every request, which is quadratic when hundreds of
streams run at once. So each request borrows a client of its own, which holds one connection.
Taking and returning one costs the same at any concurrency, and there is no cap.
"""

import asyncio
import os
import ssl
import time
import weakref
from collections import deque
from collections.abc import AsyncGenerator, Iterator
from contextlib import suppress
from functools import cache
from typing import Generic, TypeVar

import httpx

_KEEP_ALIVE_SECONDS = 30.0
_LIMITS = httpx.Limits(keepalive_expiry=_KEEP_ALIVE_SECONDS)

_Client = TypeVar("_Client", httpx.Client, httpx.AsyncClient)


@cache
def _ssl_context() -> ssl.SSLContext:
    return httpx.create_ssl_context()


def _new_async_client() -> httpx.AsyncClient:
    return httpx.AsyncClient(verify=_ssl_context(), limits=_LIMITS)


class _Shelf(Generic[_Client]):
    """Idle clients, newest on the right. Deque operations are atomic, so there is no lock."""

    def __init__(self) -> None:
        self._idle: deque[tuple[float, _Client]] = deque()
        self._retired = False

    def _newest(self) -> _Client | None:
        try:
            return self._idle.pop()[1]
        except IndexError:
            return None

    def _shelve(self, client: _Client) -> Iterator[_Client]:
        """Keep a client, and yield those that are now due to be closed."""
        now = time.monotonic()
        self._idle.append((now, client))
        return self._idle_since(now if self._retired else now - _KEEP_ALIVE_SECONDS)

    def _retire(self) -> Iterator[_Client]:
        """Yield every client. Those in use are closed as they come back."""
        self._retired = True
        return self._idle_since(time.monotonic())

    def _idle_since(self, moment: float) -> Iterator[_Client]:
        with suppress(IndexError):
            while self._idle[0][0] <= moment:
                yield self._idle.popleft()[1]


class Shelf(_Shelf[httpx.Client]):
    def take(self) -> httpx.Client:
        return self._newest() or httpx.Client(verify=_ssl_context(), limits=_LIMITS)

    def put(self, client: httpx.Client) -> None:
        for stale in self._shelve(client):
            stale.close()

    def close(self) -> None:
        for client in self._retire():
            client.close()


class AsyncShelf(_Shelf[httpx.AsyncClient]):
    async def take(self) -> httpx.AsyncClient:
        if client := self._newest():
            return client
        if _ssl_context.cache_info().currsize:
            return _new_async_client()
        return await asyncio.to_thread(_new_async_client)  # the first one reads the CA bundle

    async def put(self, client: httpx.AsyncClient) -> None:
        for stale in self._shelve(client):
            await stale.aclose()

    async def keep_until_shutdown(self) -> AsyncGenerator[None, None]:
        """A loop closes its suspended generators when it ends; it offers no other such hook."""
        try:
            yield
        finally:
            for client in self._retire():
                await client.aclose()


class Pool:
    """Creates clients lazily: one shelf for threads, and one for each event loop."""

    def __init__(self) -> None:
        self._shelves: dict[int, Shelf] = {}  # by process: a forked child needs its own sockets
        self._loops: dict[
            asyncio.AbstractEventLoop, tuple[AsyncShelf, AsyncGenerator[None, None]]
        ] = {}
        weakref.finalize(self, _close_shelf, self._shelves)

    def shelf(self) -> Shelf:
        return self._shelves.setdefault(os.getpid(), Shelf())

    async def async_shelf(self) -> AsyncShelf:
        loop = asyncio.get_running_loop()
        if loop not in self._loops:
            for other in list(self._loops):
                if other.is_closed():
                    self._loops.pop(other, None)
            shelf = AsyncShelf()
            self._loops[loop] = shelf, (keeper := shelf.keep_until_shutdown())
            await anext(keeper)
        return self._loops[loop][0]

    def close(self) -> None:
        _close_shelf(self._shelves)

    async def aclose(self) -> None:
        self.close()
        if entry := self._loops.pop(asyncio.get_running_loop(), None):
            await entry[1].aclose()

    # Connections are no part of a model's value: copies start without, and comparisons skip them.
    def __reduce__(self) -> tuple[type["Pool"], tuple[()]]:
        return Pool, ()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pool)


def _close_shelf(shelves: dict[int, Shelf]) -> None:
    if shelf := shelves.pop(os.getpid(), None):
        shelf.close()
