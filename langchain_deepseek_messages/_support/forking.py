"""Keeps a forked child from inheriting a lock that a thread of its parent holds."""

import importlib
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, Generic, TypeVar

T = TypeVar("T")

importing = threading.RLock()
"""Hold this around an import that is made during a call. A fork waits for it."""

# What LangChain, httpx and asyncio import only once a call is made.
_FIRST_CALL_IMPORTS = (
    "anyio._backends._asyncio",
    "concurrent.futures.thread",
    "encodings.idna",
    "httpcore",
    "langchain_core.messages.block_translators.langchain_v0",
    "langchain_core.tracers.context",
    "langchain_core.tracers.langchain",
    "langchain_core.tracers.stdout",
)

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=importing.acquire,
        after_in_parent=importing.release,
        after_in_child=importing.release,
    )


class cached_property(Generic[T]):  # noqa: N801
    """Like that of functools, which in Python 3.11 holds one lock for all instances."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: object = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self._compute.__name__, self._compute(instance))  # type: ignore[no-any-return]


def after_fork(reset: Callable[[], object]) -> None:
    """Have a forked child call this."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)


@cache
def import_for_first_call() -> None:
    with importing:
        for name in _FIRST_CALL_IMPORTS:
            with suppress(ImportError):  # it is another package's to rename
                importlib.import_module(name)
