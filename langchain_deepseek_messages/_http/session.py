"""One flow's use of the network: at most one open response at a time."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import httpx

from .batched import AsyncBatchedReader, BatchedReader
from .idle import AsyncIdleConnections, Connection, IdleConnections
from .pool import Pool
from .requests import HttpRequest, head_seconds
from .timers import Timer

_CONNECTED = ("connect_tcp.complete", "start_tls.complete")


@dataclass(frozen=True, slots=True)
class Clients:
    """Where a call gets connections. The caller's own clients win, and are never closed."""

    pool: Pool
    own: httpx.Client | None = None
    own_async: httpx.AsyncClient | None = None
    backend: str = "httpx"

    def session(self) -> "Session":
        return Session(self)

    def async_session(self) -> "AsyncSession":
        return AsyncSession(self)


class Session:
    _body: Iterator[bytes]

    def __init__(self, clients: Clients) -> None:
        self.clients = clients
        self._borrowed: tuple[IdleConnections, Connection[httpx.BaseTransport]] | None = None
        self._response: httpx.Response | None = None
        self._stream: Any = None  # httpcore's network stream, where it is ours alone
        self._reader: BatchedReader | None = None
        self._read_to_end = False

    def send(self, request: HttpRequest) -> httpx.Response:
        self.close()
        client = self.clients.own
        built = request.for_client(client) if client else request.for_transport()
        connection = None
        send: Callable[[httpx.Request], httpx.Response]
        if client:
            send = partial(client.send, stream=True, follow_redirects=False)
        else:
            connection = self._borrow(built.url)
            send = connection.transport.handle_request
        if self._stream is None:
            built.extensions["trace"] = self._note_connection
        with self._hang_up_after(head_seconds(built, request.timeout)):
            self._response = response = send(built)
        self._stream = _own_stream(response)
        self._reader = _batched(connection, response, BatchedReader)
        self._body = iter(_raw_stream(response) or response.iter_bytes())
        return response

    def read(self, limit: float | None, pause: float | None = None) -> bytes:
        if limit is None:
            return self._read(pause)
        with self._hang_up_after(limit):
            return self._read(pause)

    def close(self) -> None:
        response, self._response = self._response, None
        borrowed, self._borrowed = self._borrowed, None
        stream, self._stream = self._stream, None
        is_reusable, self._read_to_end = self._read_to_end, False
        if response is not None:
            response.close()
        if borrowed and is_reusable:
            borrowed[0].put(borrowed[1])
        elif borrowed and stream:
            stream.close()  # and not the transport, whose lock an interrupt may have left held

    def _borrow(self, url: httpx.URL) -> Connection[httpx.BaseTransport]:
        idle = self.clients.pool.idle_at(url)
        connection = idle.take()
        self._borrowed = idle, connection
        if connection.reader and not connection.reader.stream.get_extra_info("is_readable"):
            self._stream, connection.reader.pause = connection.reader.stream, None
        return connection

    def _note_connection(self, event: str, info: dict[str, Any]) -> None:
        if event.endswith(_CONNECTED):
            self._stream = info["return_value"]

    def _read(self, pause: float | None) -> bytes:
        reader = self._reader
        if reader:
            reader.pause = pause
        chunks = [next(self._body, b"")]
        if reader and pause is not None:
            reader.pause = 0.0
            try:
                while chunks[-1] and reader.has_more_after(chunks[-1]):
                    chunks.append(next(self._body, b""))
            except Exception as failure:
                self._body = _Failing(failure)
        self._read_to_end = not chunks[-1]
        return b"".join(chunks)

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


class AsyncSession:
    _body: AsyncIterator[bytes]

    def __init__(self, clients: Clients) -> None:
        self.clients = clients
        self._borrowed: tuple[AsyncIdleConnections, Connection[httpx.AsyncBaseTransport]] | None = (
            None
        )
        self._response: httpx.Response | None = None
        self._reader: BatchedReader | None = None
        self._pausable: Any = None
        self._read_to_end = False

    async def send(self, request: HttpRequest) -> httpx.Response:
        await self.close()
        client, connection = self.clients.own_async, None
        built = request.for_client(client) if client else request.for_transport()
        async with asyncio.timeout(head_seconds(built, request.timeout)):
            if client:
                response = await client.send(built, stream=True, follow_redirects=False)
            else:
                connection = await self._borrow(built.url)
                response = await connection.transport.handle_async_request(built)
        self._response = response
        self._reader = _batched(connection, response, AsyncBatchedReader)
        self._pausable = self._reader or response.extensions.get("arrivals")
        self._body = aiter(_raw_stream(response) or response.aiter_bytes())
        return response

    async def read(self, limit: float | None, pause: float | None = None) -> bytes:
        if self._pausable:
            self._pausable.pause = pause
        if limit is None:
            data = await anext(self._body, b"")
        else:
            async with asyncio.timeout(limit):
                data = await anext(self._body, b"")
        self._read_to_end = not data
        if self._reader and data and pause is not None:
            return await self._with_the_rest(data, self._reader)
        return data

    async def close(self) -> None:
        response, self._response = self._response, None
        borrowed, self._borrowed = self._borrowed, None
        is_reusable, self._read_to_end = self._read_to_end, False
        try:
            if response is not None:
                await response.aclose()
        except BaseException:
            is_reusable = False
            raise
        finally:
            if borrowed:
                idle, connection = borrowed
                # A cancellation can leave httpcore holding a half-open connection for ever.
                await (idle.put(connection) if is_reusable else connection.transport.aclose())

    async def _borrow(self, url: httpx.URL) -> Connection[httpx.AsyncBaseTransport]:
        idle = await self.clients.pool.async_idle_at(url, self.clients.backend)
        connection = await idle.take()
        self._borrowed = idle, connection
        if connection.reader:
            connection.reader.pause = None
        return connection

    async def _with_the_rest(self, first: bytes, reader: BatchedReader) -> bytes:
        chunks, reader.pause = [first], 0.0
        try:
            while chunks[-1] and reader.has_more_after(chunks[-1]):
                chunks.append(await anext(self._body, b""))
        except Exception as failure:
            self._body = _Failing(failure)
        self._read_to_end = not chunks[-1]
        return b"".join(chunks)


class _Failing:
    """The rest of a body that has failed. What came before the failure is read first."""

    def __init__(self, failure: Exception) -> None:
        self._failure = failure

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> bytes:
        raise self._failure

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        raise self._failure


def _own_stream(response: httpx.Response) -> Any:
    """Return the response's network stream, unless other requests share it."""
    return (
        response.extensions.get("network_stream") if response.http_version == "HTTP/1.1" else None
    )


def _batched(
    connection: Connection[Any] | None, response: httpx.Response, kind: type[BatchedReader]
) -> BatchedReader | None:
    """Batch the reads of a connection of ours, if that sees the body as we do."""
    stream = _own_stream(response)
    if connection is None or stream is None:
        return None
    if connection.reader is None or connection.reader.stream is not stream:
        connection.reader = kind(stream)
    return None if "content-encoding" in response.headers else connection.reader


def _raw_stream(response: httpx.Response) -> Any:
    """Where there is nothing to decode, skip the two generators that httpx adds to every read."""
    is_live = _own_stream(response) is not None or "arrivals" in response.extensions
    if not is_live or response.is_stream_consumed or "content-encoding" in response.headers:
        return None
    return response.stream
