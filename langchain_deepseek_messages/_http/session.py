"""One flow's use of the network.

A flow yields `Send` to open a response, and `Read` for each piece of its body. Its session carries
out those steps, and has at most one response open at a time.
"""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import httpx

from .._flow.steps import Step
from .._flow.timers import Timer
from .batched import AsyncBatchedReader, BatchedReader
from .pool import Connection, Pool, Route

_SLOWEST_UPLOAD_BYTES_PER_SECOND = 50_000


_parse_url = lru_cache(maxsize=256)(httpx.URL)

_CONNECTED = ("connect_tcp.complete", "start_tls.complete")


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


def head_seconds(request: httpx.Request, timeout: float) -> float:
    """Return how long sending a request and getting the head of its response may take.

    httpx's own time-out starts again with every interim response, such as HTTP 102.
    """
    return (
        timeout + int(request.headers.get("content-length", 0)) / _SLOWEST_UPLOAD_BYTES_PER_SECOND
    )


@dataclass(frozen=True, slots=True)
class Clients:
    """Where a call gets connections. The caller's own clients win, and are never closed."""

    pool: Pool
    own: httpx.Client | None = None
    own_async: httpx.AsyncClient | None = None
    backend: str = "httpx"
    proxy: str | None = field(default=None, repr=False)

    def session(self) -> "Session":
        return Session(self)

    def async_session(self) -> "AsyncSession":
        return AsyncSession(self)


class _BaseSession:
    """What a blocking and an async session both know of their open request."""

    def __init__(self, clients: Clients) -> None:
        self.clients = clients
        self._borrowed: Connection[Any] | None = None
        self._response: httpx.Response | None = None
        self._reader: BatchedReader | None = None
        self._read_to_end = False

    @property
    def _has_whole_body(self) -> bool:
        return self._reader is not None and self._reader.has_whole_body

    def _read_raw(self, response: httpx.Response, kind: type[BatchedReader]) -> Any:
        """Return the body's own stream, with its reads batched, unless httpx must decode it.

        That skips the two generators that httpx adds to every read.
        """
        connection, stream = self._borrowed, _own_stream(response)
        is_raw = "content-encoding" not in response.headers and not response.is_stream_consumed
        if connection is not None and stream is not None:
            if connection.reader is None or connection.reader.stream is not stream:
                connection.reader = kind(stream)
            self._reader = connection.reader if is_raw else None
        is_live = stream is not None or "arrivals" in response.extensions
        return response.stream if is_live and is_raw else None

    def _forget(self) -> tuple[httpx.Response | None, Connection[Any] | None, bool]:
        """Return the response, its connection, and whether that can be used again."""
        held = self._response, self._borrowed, self._read_to_end
        self._response = self._borrowed = self._reader = None
        self._read_to_end = False
        return held


class Session(_BaseSession):
    _body: Iterator[bytes]
    _stream: Any = None  # httpcore's network stream, where it is ours alone

    def send(self, request: HttpRequest) -> httpx.Response:
        self.close()
        client = self.clients.own
        built = request.for_client(client) if client else request.for_transport()
        send: Callable[[httpx.Request], httpx.Response]
        if client:
            send = partial(client.send, stream=True, follow_redirects=False)
        else:
            send = self._borrow(Route.to(built.url, self.clients.proxy)).handle_request
        if self._stream is None:
            built.extensions["trace"] = self._note_connection
        with self._hang_up_after(head_seconds(built, request.timeout)):
            self._response = response = send(built)
        self._stream = _own_stream(response)
        self._body = iter(self._read_raw(response, BatchedReader) or response.iter_bytes())
        return response

    def read(self, limit: float | None, pause: float | None = None) -> bytes:
        if limit is None or self._has_whole_body:
            return self._read(pause)
        with self._hang_up_after(limit):
            return self._read(pause)

    def close(self) -> None:
        response, connection, is_reusable = self._forget()
        stream, self._stream = self._stream, None
        if response is not None:
            response.close()
        if connection and is_reusable:
            connection.home.put(connection)
        elif connection and stream:
            stream.close()  # and not the transport, whose lock an interrupt may have left held

    def _borrow(self, route: Route) -> httpx.BaseTransport:
        self._borrowed = connection = self.clients.pool.idle_at(route).take()
        if connection.reader and not connection.reader.stream.get_extra_info("is_readable"):
            self._stream, connection.reader.pause = connection.reader.stream, None
        return connection.transport

    def _note_connection(self, event: str, info: dict[str, Any]) -> None:
        if event.endswith(_CONNECTED):
            self._stream = info["return_value"]

    def _read(self, pause: float | None) -> bytes:
        if self._reader:
            self._reader.pause = pause
        data = next(self._body, b"")
        self._read_to_end = not data
        return data

    @contextmanager
    def _hang_up_after(self, seconds: float) -> Iterator[None]:
        """Cut a blocking read short: httpx cannot lower its time-out once it has begun."""
        alarm = Timer(seconds, self._hang_up)
        try:
            yield
        finally:
            if not alarm.cancel() and self._stream is not None:
                self._read_to_end = False
                raise TimeoutError

    def _hang_up(self) -> None:
        with suppress(AttributeError, OSError):  # there is no socket, or it has closed
            self._stream.get_extra_info("socket").shutdown(socket.SHUT_RDWR)


class AsyncSession(_BaseSession):
    _body: AsyncIterator[bytes]
    _pausable: Any = None

    async def send(self, request: HttpRequest) -> httpx.Response:
        await self.close()
        client = self.clients.own_async
        built = request.for_client(client) if client else request.for_transport()
        async with asyncio.timeout(head_seconds(built, request.timeout)):
            if client:
                response = await client.send(built, stream=True, follow_redirects=False)
            else:
                transport = await self._borrow(Route.to(built.url, self.clients.proxy))
                response = await transport.handle_async_request(built)
        self._response = response
        self._body = aiter(self._read_raw(response, AsyncBatchedReader) or response.aiter_bytes())
        self._pausable = self._reader or response.extensions.get("arrivals")
        return response

    async def read(self, limit: float | None, pause: float | None = None) -> bytes:
        if self._pausable:
            self._pausable.pause = pause
        if limit is None or self._has_whole_body:
            data = await anext(self._body, b"")
        else:
            async with asyncio.timeout(limit):
                data = await anext(self._body, b"")
        self._read_to_end = not data
        return data

    async def close(self) -> None:
        response, connection, is_reusable = self._forget()
        try:
            if response is not None:
                await response.aclose()
        except BaseException:
            is_reusable = False
            raise
        finally:
            if connection and is_reusable:
                await connection.home.put(connection)
            elif connection:  # a cancellation can leave httpcore holding it half open for ever
                await connection.transport.aclose()

    async def _borrow(self, route: Route) -> httpx.AsyncBaseTransport:
        idle = await self.clients.pool.async_idle_at(route, self.clients.backend)
        self._borrowed = connection = await idle.take()
        if connection.reader:
            connection.reader.pause = None
        return connection.transport


def _own_stream(response: httpx.Response) -> Any:
    """Return the response's network stream, unless other requests share it."""
    return (
        response.extensions.get("network_stream") if response.http_version == "HTTP/1.1" else None
    )


@dataclass
class Send(Step[httpx.Response]):
    """Send a request, and return its response with the body still to be read."""

    request: HttpRequest

    def run(self, session: Session) -> httpx.Response:
        return session.send(self.request)

    def arun(self, session: AsyncSession) -> Awaitable[httpx.Response]:
        return session.send(self.request)


@dataclass
class Read(Step[bytes]):
    """Return the next bytes of the body, or none at its end."""

    limit: float | None = None
    """Shortens the time-out."""
    pause: float | None = None
    """Lets this many seconds of the body arrive first, and returns all that has."""

    def run(self, session: Session) -> bytes:
        return session.read(self.limit, self.pause)

    def arun(self, session: AsyncSession) -> Awaitable[bytes]:
        return session.read(self.limit, self.pause)
