"""aiohttp as an httpx transport, so that the backends share all else. Needs its extra."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import aiohttp
import httpx
from yarl import URL

from .batched import BACKLOG_BYTES

_NO_TIMEOUT = aiohttp.ClientTimeout()
_PIECE_BYTES = 2**16
_MAX_HEADER_BYTES = 100 * 1024  # as on httpx; aiohttp's own 8,190 is less than a gateway's cookie


class AiohttpTransport(httpx.AsyncBaseTransport):
    def __init__(self, *, verify: ssl.SSLContext, limits: httpx.Limits, proxy: str | None) -> None:
        connector = aiohttp.TCPConnector(ssl=verify, keepalive_timeout=limits.keepalive_expiry)
        self._proxy = proxy
        self._session = aiohttp.ClientSession(
            connector=connector,
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            timeout=_NO_TIMEOUT,
            max_line_size=_MAX_HEADER_BYTES,
            max_field_size=_MAX_HEADER_BYTES,
        )

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        content, timeout = await request.aread(), request.extensions["timeout"]["read"]
        if len(content) > _PIECE_BYTES:
            async with asyncio.timeout(timeout) as limit:
                response = await self._send(request, _in_pieces(content, limit, timeout))
        else:  # the session's limit on the head is close enough, and saves a timer
            response = await self._send(request, content or None)
        body = ArrivedBytes(response, timeout)
        return httpx.Response(
            response.status,
            headers=response.raw_headers,
            stream=body,
            extensions={"arrivals": body},
        )

    async def _send(
        self, request: httpx.Request, data: bytes | AsyncIterator[bytes] | None
    ) -> aiohttp.ClientResponse:
        try:
            return await self._session.request(
                request.method,
                URL(str(request.url), encoded=True),
                headers=request.headers.multi_items(),
                data=data,
                proxy=self._proxy,
                allow_redirects=False,
            )
        except aiohttp.ClientResponseError as cause:  # its repr shows the request's headers
            raise httpx.ProtocolError(f"{cause.status} {cause.message}") from None
        except aiohttp.ClientConnectorError as cause:
            raise httpx.ConnectError(str(cause)) from cause
        except aiohttp.ClientError as cause:  # the request may have arrived
            raise httpx.ReadError(str(cause)) from cause

    async def aclose(self) -> None:
        await self._session.close()


async def _in_pieces(
    content: bytes, limit: asyncio.Timeout, seconds: float
) -> AsyncIterator[bytes]:
    """Start the time-out again with each piece sent. aiohttp's own would set a timer per token."""
    loop = asyncio.get_running_loop()
    for start in range(0, len(content), _PIECE_BYTES):
        yield content[start : start + _PIECE_BYTES]
        with suppress(RuntimeError):  # the response has come early, or the time is up
            limit.reschedule(loop.time() + seconds)


class ArrivedBytes(httpx.AsyncByteStream):
    """A body, of which each read gives all that has arrived."""

    def __init__(self, response: aiohttp.ClientResponse, timeout: float) -> None:
        self.pause: float | None = None
        """How long to wait before a read that would find nothing."""
        self._response = response
        self._timeout = timeout
        transport = response.connection.transport if response.connection else None
        self._socket: Any = transport and transport.get_extra_info("socket")

    async def __aiter__(self) -> AsyncIterator[bytes]:
        content: Any = self._response.content
        data = b""
        while not content.at_eof():
            if self.pause and len(data) < BACKLOG_BYTES and not content.is_eof():
                await self._look_away(self.pause)
            failure = content.exception()
            if failure:
                content.set_exception(None)  # or it would hide what came before it
            data = content.read_nowait()
            if not data and not failure:
                data = await self._wait_for_data()
            if data:
                yield data
            if failure:
                raise httpx.ReadError(str(failure)) from failure

    async def _wait_for_data(self) -> bytes:
        try:
            async with asyncio.timeout(self._timeout):
                return await self._response.content.readany()
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError) as cause:
            raise httpx.ReadError(str(cause)) from cause

    async def _look_away(self, seconds: float) -> None:
        """Sleep, and have the kernel not wake the loop meanwhile, which also works under TLS."""
        self._set_low_water_mark(BACKLOG_BYTES)
        try:
            await asyncio.sleep(seconds)
        finally:
            self._set_low_water_mark(1)

    def _set_low_water_mark(self, size: int) -> None:
        with suppress(AttributeError, OSError):  # the socket has closed, or this is Windows
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, size)

    async def aclose(self) -> None:
        self._response.close()
