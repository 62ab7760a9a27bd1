"""One flow's use of the network: at most one open response at a time."""

import asyncio
import socket
import threading
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import httpx

from .pool import AsyncShelf, Pool, Shelf


@dataclass(frozen=True, slots=True)
class Clients:
    """Where a call gets its clients. The caller's own win, and are never closed."""

    pool: Pool
    own: httpx.Client | None
    own_async: httpx.AsyncClient | None


@dataclass(frozen=True, slots=True)
class Request:
    method: str
    url: str
    headers: Mapping[str, str] = field(repr=False)
    timeout: float
    payload: Mapping[str, Any] = field(repr=False)  # httpx's content, params, data and files

    def build(self, client: httpx.Client | httpx.AsyncClient) -> httpx.Request:
        return client.build_request(
            self.method, self.url, headers=self.headers, timeout=self.timeout, **self.payload
        )


class Session:
    _body: Iterator[bytes]

    def __init__(self, clients: Clients) -> None:
        self.clients = clients
        self._borrowed: tuple[Shelf, httpx.Client] | None = None
        self._response: httpx.Response | None = None

    def send(self, request: Request) -> httpx.Response:
        self.close()
        client = self.clients.own or self._borrow()
        self._response = client.send(request.build(client), stream=True, follow_redirects=False)
        self._body = self._response.iter_bytes()
        return self._response

    def read(self, limit: float | None) -> bytes:
        if limit is None or self._response is None:
            return next(self._body, b"")
        with _hang_up_after(limit, self._response):
            return next(self._body, b"")

    def close(self) -> None:
        response, self._response = self._response, None
        borrowed, self._borrowed = self._borrowed, None
        if response is not None:
            response.close()
        if borrowed:
            shelf, client = borrowed
            shelf.put(client)

    def _borrow(self) -> httpx.Client:
        shelf = self.clients.pool.shelf()
        self._borrowed = shelf, (client := shelf.take())
        return client


class AsyncSession:
    _body: AsyncIterator[bytes]

    def __init__(self, clients: Clients) -> None:
        self.clients = clients
        self._borrowed: tuple[AsyncShelf, httpx.AsyncClient] | None = None
        self._response: httpx.Response | None = None

    async def send(self, request: Request) -> httpx.Response:
        await self.close()
        client = self.clients.own_async or await self._borrow()
        built = request.build(client)
        self._response = await client.send(built, stream=True, follow_redirects=False)
        self._body = self._response.aiter_bytes()
        return self._response

    async def read(self, limit: float | None) -> bytes:
        if limit is None:
            return await anext(self._body, b"")
        async with asyncio.timeout(limit):
            return await anext(self._body, b"")

    async def close(self) -> None:
        response, self._response = self._response, None
        borrowed, self._borrowed = self._borrowed, None
        finished = response is not None and response.is_closed
        if response is not None and not finished:
            await response.aclose()
        if borrowed:
            shelf, client = borrowed
            # A cancellation can leave httpcore holding a half-open connection for ever.
            await (shelf.put(client) if finished else client.aclose())

    async def _borrow(self) -> httpx.AsyncClient:
        shelf = await self.clients.pool.async_shelf()
        self._borrowed = shelf, (client := await shelf.take())
        return client


@contextmanager
def _hang_up_after(seconds: float, response: httpx.Response) -> Iterator[None]:
    """Cut a blocking read short: httpx cannot lower its time-out once a body has begun."""
    stream = response.extensions.get("network_stream")
    if stream is None or response.http_version == "HTTP/2":  # no socket, or a shared one
        yield
        return
    expired = threading.Event()

    def hang_up() -> None:
        expired.set()
        with suppress(OSError):
            stream.get_extra_info("socket").shutdown(socket.SHUT_RDWR)

    timer = threading.Timer(seconds, hang_up)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
        if expired.is_set():
            raise TimeoutError
