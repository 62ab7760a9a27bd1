"""The things that a flow can ask its driver to do.

A flow is a generator that holds a piece of logic once, for sync and async callers alike. Where it
needs I/O it writes `result = yield from SomeStep(...)`. Anything else that it yields is output.
"""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable, Generator
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

import httpx

from .requests import HttpRequest
from .session import AsyncSession, Session

T = TypeVar("T")
Flow = Generator[Any, Any, T]


class Step(Generic[T]):
    # Not an ABC: drivers test every item against this class, and ABCs make that slow.

    def run(self, session: Session) -> T:
        raise NotImplementedError

    def arun(self, session: AsyncSession) -> Awaitable[T]:
        raise NotImplementedError

    def __iter__(self) -> Generator[Self, T, T]:
        return (yield self)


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
    """Return the next bytes of the body, or none at its end. `limit` shortens the time-out."""

    limit: float | None = None

    def run(self, session: Session) -> bytes:
        return session.read(self.limit)

    def arun(self, session: AsyncSession) -> Awaitable[bytes]:
        return session.read(self.limit)


@dataclass
class ReadInBulk(Step[bytes]):
    """Like `Read`, but let `seconds` of the body arrive first, and return all that has."""

    seconds: float
    limit: float | None

    def run(self, session: Session) -> bytes:
        return session.read(self.limit, self.seconds)

    def arun(self, session: AsyncSession) -> Awaitable[bytes]:
        return session.read(self.limit, self.seconds)


@dataclass
class Pause(Step[None]):
    """Let go of the connection, and wait."""

    seconds: float

    def run(self, session: Session) -> None:
        session.close()
        time.sleep(self.seconds)

    async def arun(self, session: AsyncSession) -> None:
        await session.close()
        await asyncio.sleep(self.seconds)


class Invoke(Step[Any]):
    """Call a function that may block or be async. It never blocks an event loop."""

    def __init__(
        self,
        function: Callable[..., Any],
        *arguments: Any,
        async_twin: Callable[..., Awaitable[Any]] | None = None,
    ) -> None:
        self._function = function
        self._async_twin = async_twin
        self._arguments = arguments

    def run(self, session: Session) -> Any:
        result = self._function(*self._arguments)
        if inspect.iscoroutine(result):
            result.close()
            raise TypeError("An async function needs an async call, such as ainvoke or astream.")
        return result

    async def arun(self, session: AsyncSession) -> Any:
        if self._async_twin or inspect.iscoroutinefunction(self._function):
            return await (self._async_twin or self._function)(*self._arguments)
        result = await asyncio.to_thread(self._function, *self._arguments)
        return await result if inspect.isawaitable(result) else result
