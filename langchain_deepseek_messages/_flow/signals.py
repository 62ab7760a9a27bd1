"""Lets a flow wait for another, whichever threads and event loops the two are on."""

import asyncio
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from .steps import Step


class Signal:
    """Is set once, for one waiter."""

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
    """Let go of the connection, wait for a signal at most `seconds`, and say whether it came."""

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
    """Say whether a wait would hold up the whole thread, as it does in a sync call."""

    def run(self, session: Any) -> bool:
        return True

    async def arun(self, session: Any) -> bool:
        return False


def current_task() -> asyncio.Task[Any] | None:
    try:
        return asyncio.current_task()
    except RuntimeError:  # no event loop is running
        return None
