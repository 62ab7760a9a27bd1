"""Marks the calls that a batch makes, since those wait out an outage (rule 4)."""

from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, closing, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

_in_batch = ContextVar("deepseek_in_batch", default=False)


def is_in_batch() -> bool:
    return _in_batch.get()


@contextmanager
def _marked() -> Iterator[None]:
    """Mark this context, which LangChain copies for each of a batch's threads and tasks."""
    token = _in_batch.set(True)
    try:
        yield
    finally:
        _in_batch.reset(token)


class MarksBatches:
    """A mixin for a `Runnable`. List it first among the bases.

    A generator shares its context with its caller, so it takes the mark off before each item.
    """

    if not TYPE_CHECKING:  # a type checker keeps the inherited declarations

        def batch(self, *args: Any, **kwargs: Any) -> list[Any]:
            """Call `invoke` on each input, in threads. The calls wait out an outage."""
            with _marked():
                return super().batch(*args, **kwargs)

        async def abatch(self, *args: Any, **kwargs: Any) -> list[Any]:
            """Call `ainvoke` on all the inputs at once. The calls wait out an outage."""
            with _marked():
                return await super().abatch(*args, **kwargs)

        def batch_as_completed(self, *args: Any, **kwargs: Any) -> Iterator[Any]:
            """Like `batch`, but yield each input's index and result as soon as it ends."""
            with closing(super().batch_as_completed(*args, **kwargs)) as results:
                while True:
                    with _marked():
                        result = next(results, None)
                    if result is None:
                        return
                    yield result

        async def abatch_as_completed(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
            """Like `abatch`, but yield each input's index and result as soon as it ends."""
            async with aclosing(super().abatch_as_completed(*args, **kwargs)) as results:
                while True:
                    with _marked():
                        result = await anext(results, None)
                    if result is None:
                        return
                    yield result
