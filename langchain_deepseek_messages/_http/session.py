"""One flow's use of the network: at most one open response at a time."""

import asyncio
import socket
import threading
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import httpx

from .pool import AsyncShelf, Pool, Shelf


@dataclass(frozen=True, slots=True)
class Clients:
    """Where a call gets connections. The caller's own clients win, and are never closed."""

    pool: Pool
    own: httpx.Client | None
    own_async: httpx.AsyncClient | None


_parse_url = lru_cache(maxsize=256)(httpx.URL)


@dataclass(frozen=True, slots=True)
class HttpRequest:
    method: str
    url: str
    headers: Mapping[str, str] = field(repr=False)
    timeout: float
    payload: Mapping[str, Any] = field(repr=False)  # httpx's content, params, data and files

    def for_client(self, client: httpx.Client | httpx.AsyncClient) -> httpx.Request:
        return client.build_request(
            self.method, self.url, headers=self.headers, timeout=self.timeout, **self.payload
        )

    def for_transport(self) -> httpx.Request:
        """Build a request without a Client, which saves about 10% of a short call."""
        limits = {"timeout": dict.fromkeys(("connect", "read", "write", "pool"), self.timeout)}
        url = _parse_url(self.url)
        return httpx.Request(
            self.method, url, headers=self.headers, extensions=limits, **self.payload
        )


class Session:
    _body: Iterator[bytes]

    def __init__(self, clients: Clients) -> None:
        self.clients = clients
        self._borrowed: tuple[Shelf, httpx.HTTPTransport] | None = None
        self._response: httpx.Response | None = None

    def send(self, request: HttpRequest) -> httpx.Response:
        self.close()
        if client := self.clients.own:
            response = client.send(request.for_client(client), stream=True, follow_redirects=False)
        else:
            built = request.for_transport()
            shelf = self.clients.pool.shelf(built.url)
            self._borrowed = shelf, (transport := shelf.take())
            response = transport.handle_request(built)
        self._response = response
        self._body = iter(_raw_stream(response) or response.iter_bytes())
        return response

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
            shelf, transport = borrowed
            shelf.put(transport)


class AsyncSession:
    _body: AsyncIterator[bytes]

    def __init__(self, clients: Clients) -> None:
        self.clients = clients
        self._borrowed: tuple[AsyncShelf, httpx.AsyncHTTPTransport] | None = None
        self._response: httpx.Response | None = None
        self._read_to_end = False

    async def send(self, request: HttpRequest) -> httpx.Response:
        await self.close()
        if client := self.clients.own_async:
            built = request.for_client(client)
            response = await client.send(built, stream=True, follow_redirects=False)
        else:
            built = request.for_transport()
            shelf = await self.clients.pool.async_shelf(built.url)
            self._borrowed = shelf, (transport := await shelf.take())
            response = await transport.handle_async_request(built)
        self._response = response
        self._body = aiter(_raw_stream(response) or response.aiter_bytes())
        return response

    async def read(self, limit: float | None) -> bytes:
        if limit is None:
            data = await anext(self._body, b"")
        else:
            async with asyncio.timeout(limit):
                data = await anext(self._body, b"")
        self._read_to_end = not data
        return data

    async def close(self) -> None:
        response, self._response = self._response, None
        borrowed, self._borrowed = self._borrowed, None
        reusable, self._read_to_end = self._read_to_end, False
        try:
            if response is not None:
                await response.aclose()
        except BaseException:
            reusable = False
            raise
        finally:
            if borrowed:
                shelf, transport = borrowed
                # A cancellation can leave httpcore holding a half-open connection for ever.
                await (shelf.put(transport) if reusable else transport.aclose())


def _raw_stream(response: httpx.Response) -> Any:
    """Where there is nothing to decode, skip the two generators that httpx adds to every read."""
    is_plain = response.http_version == "HTTP/1.1" and "network_stream" in response.extensions
    if not is_plain or response.is_stream_consumed or "content-encoding" in response.headers:
        return None
    return response.stream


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
