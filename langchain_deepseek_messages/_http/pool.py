"""A model's connections.

httpcore's pool scans all its connections on every request, which is quadratic when hundreds of
streams run at once. So each request borrows a transport of its own, which holds one connection.
Taking and returning one costs the same at any concurrency.
"""

import asyncio
import os
import weakref

import httpx

from .idle import AsyncIdleConnections, IdleConnections

_Origin = tuple[str, bytes]


class Pool:
    """Creates shelves lazily: for each origin, one for threads and one for each event loop.

    Pickles from 0.1.0 name this class, so it must stay importable from here.
    """

    def __init__(self) -> None:
        # By process too, since a forked child needs sockets of its own.
        self._shelves: dict[tuple[int, _Origin], IdleConnections] = {}
        self._async_shelves: dict[
            tuple[asyncio.AbstractEventLoop, _Origin, str], AsyncIdleConnections
        ] = {}
        weakref.finalize(self, _close_shelves, self._shelves)

    def shelf(self, url: httpx.URL) -> IdleConnections:
        key = os.getpid(), (url.scheme, url.netloc)
        return self._shelves.get(key) or self._shelves.setdefault(key, IdleConnections(url))

    async def async_shelf(self, url: httpx.URL, backend: str) -> AsyncIdleConnections:
        key = asyncio.get_running_loop(), (url.scheme, url.netloc), backend
        if key not in self._async_shelves:
            for other in list(self._async_shelves):
                if other[0].is_closed():
                    self._async_shelves.pop(other, None)
            self._async_shelves[key] = shelf = AsyncIdleConnections(url, backend)
            await shelf.open()
        return self._async_shelves[key]

    def close(self) -> None:
        _close_shelves(self._shelves)

    async def aclose(self) -> None:
        self.close()
        loop = asyncio.get_running_loop()
        for key in list(self._async_shelves):
            shelf = self._async_shelves.pop(key, None) if key[0] is loop else None
            if shelf:
                await shelf.aclose()

    # Connections are no part of a model's value: copies start without, and comparisons skip them.
    def __reduce__(self) -> tuple[type["Pool"], tuple[()]]:
        return Pool, ()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pool)


def _close_shelves(shelves: dict[tuple[int, _Origin], IdleConnections]) -> None:
    for key in list(shelves):
        shelf = shelves.pop(key, None) if key[0] == os.getpid() else None
        if shelf:
            shelf.close()
