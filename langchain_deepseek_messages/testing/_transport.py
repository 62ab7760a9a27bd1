"""Carries the emulator's responses in process, as an httpx transport."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator

import httpx

from ._outgoing import Outgoing


class Transport(httpx.BaseTransport, httpx.AsyncBaseTransport):
    def __init__(self, respond: Callable[[httpx.Request], Outgoing]) -> None:
        self._respond = respond

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        request.read()
        return self._response(request)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        await request.aread()
        return self._response(request)

    def _response(self, request: httpx.Request) -> httpx.Response:
        outgoing = self._respond(request)
        # httpx logs this URL next, and must not seem to have called DeepSeek.
        request.url = request.url.copy_with(scheme="http", host="emulator.invalid", port=None)
        body = _ResponseStream(outgoing, request.extensions.get("timeout", {}).get("read"))
        return httpx.Response(outgoing.status, headers=outgoing.headers, stream=body)


class _ResponseStream(httpx.SyncByteStream, httpx.AsyncByteStream):
    """Raises what a socket would: a time-out after silence, and an error at a drop."""

    def __init__(self, outgoing: Outgoing, read_timeout: float | None) -> None:
        self._outgoing = outgoing
        self._read_timeout = read_timeout

    def __iter__(self) -> Iterator[bytes]:
        for action in self._actions():
            if isinstance(action, bytes):
                yield action
            else:
                time.sleep(action)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for action in self._actions():
            if isinstance(action, bytes):
                yield action
            else:
                await asyncio.sleep(action)

    def close(self) -> None:
        self._outgoing.on_end()

    async def aclose(self) -> None:
        self.close()

    def _actions(self) -> Iterator[bytes | float]:
        for action in self._outgoing.play():
            if action is None:
                raise httpx.RemoteProtocolError("The script dropped the connection.")
            if not isinstance(action, bytes) and action > (self._read_timeout or action):
                yield self._read_timeout or 0
                raise httpx.ReadTimeout("The script stalled.")
            yield action
