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
    """Keeps idle connections by origin: those of threads, and those of each event loop.

    Pickles from 0.1.0 name this class, so it must stay importable from here.
    """

    def __init__(self) -> None:
        # By process too, since a forked child needs sockets of its own.
        self._idle: dict[tuple[int, _Origin], IdleConnections] = {}
        self._async_idle: dict[
            tuple[asyncio.AbstractEventLoop, _Origin, str], AsyncIdleConnections
        ] = {}
        weakref.finalize(self, _close_all, self._idle)

    def idle_at(self, url: httpx.URL) -> IdleConnections:
        key = os.getpid(), (url.scheme, url.netloc)
        return self._idle.get(key) or self._idle.setdefault(key, IdleConnections(url))

    async def async_idle_at(self, url: httpx.URL, backend: str) -> AsyncIdleConnections:
        key = asyncio.get_running_loop(), (url.scheme, url.netloc), backend
        if key not in self._async_idle:
            for other in list(self._async_idle):
                if other[0].is_closed():
                    self._async_idle.pop(other, None)
            self._async_idle[key] = idle = AsyncIdleConnections(url, backend)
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


def _close_all(by_origin: dict[tuple[int, _Origin], IdleConnections]) -> None:
    for key in list(by_origin):
        idle = by_origin.pop(key, None) if key[0] == os.getpid() else None
        if idle:
            idle.close()
