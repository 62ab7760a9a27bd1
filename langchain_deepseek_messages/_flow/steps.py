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

T = TypeVar("T")
Flow = Generator[Any, Any, T]


class Step(Generic[T]):
    """One thing to do, in a blocking and an async form. `session` is the flow's network."""

    # Not an ABC: drivers test every item against this class, and ABCs make that slow.

    def run(self, session: Any) -> T:
        raise NotImplementedError

    def arun(self, session: Any) -> Awaitable[T]:
        raise NotImplementedError

    def __iter__(self) -> Generator[Self, T, T]:
        return (yield self)


@dataclass
class Pause(Step[None]):
    """Let go of the connection, and wait."""

    seconds: float

    def run(self, session: Any) -> None:
        session.close()
        time.sleep(self.seconds)

    async def arun(self, session: Any) -> None:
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

    def run(self, session: Any) -> Any:
        result = self._function(*self._arguments)
        if inspect.iscoroutine(result):
            result.close()
            raise TypeError("An async function needs an async call, such as ainvoke or astream.")
        return result

    async def arun(self, session: Any) -> Any:
        if self._async_twin or inspect.iscoroutinefunction(self._function):
            return await (self._async_twin or self._function)(*self._arguments)
        result = await asyncio.to_thread(self._function, *self._arguments)
        return await result if inspect.isawaitable(result) else result
