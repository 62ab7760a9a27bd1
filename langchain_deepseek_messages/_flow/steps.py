"""The things that a flow can ask its driver to do: pause, call a function, or wait for a signal."""

import asyncio
import inspect
import threading
import time
from collections.abc import Awaitable, Callable, Generator
from dataclasses import dataclass
from functools import partial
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


class Signal:
    """Wakes one waiting flow, once, from any thread or event loop."""

    __slots__ = ("is_set", "wake")

    def __init__(self) -> None:
        self.is_set = False
        self.wake: Callable[[], object] = lambda: None

    def set(self) -> bool:
        """Return False if the waiter will never run, because its event loop has closed."""
        self.is_set = True
        try:
            self.wake()
        except RuntimeError:
            return False
        return True


@dataclass
class WaitFor(Step[bool]):
    """Release the connection, and return True if the signal comes within `seconds`."""

    signal: Signal
    seconds: float

    def run(self, session: Any) -> bool:
        session.close()
        woken = threading.Event()
        self.signal.wake = woken.set
        return self.signal.is_set or woken.wait(self.seconds)

    async def arun(self, session: Any) -> bool:
        await session.close()
        loop = asyncio.get_running_loop()
        woken = loop.create_future()
        self.signal.wake = partial(loop.call_soon_threadsafe, _finish, woken)
        if not self.signal.is_set:
            timer = loop.call_later(self.seconds, _finish, woken)
            try:
                await woken
            finally:
                timer.cancel()
        return self.signal.is_set


def _finish(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


class IsBlocking(Step[bool]):
    """Return True if a wait would hold up the whole thread, as it does in a sync call."""

    def run(self, session: Any) -> bool:
        return True

    async def arun(self, session: Any) -> bool:
        return False


def current_task() -> asyncio.Task[Any] | None:
    try:
        return asyncio.current_task()
    except RuntimeError:  # no event loop is running
        return None
