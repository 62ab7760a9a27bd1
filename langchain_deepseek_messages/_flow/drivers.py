"""Runs flows, with blocking or with async I/O. A flow that sends nothing needs no network."""

from collections.abc import AsyncGenerator, Generator
from contextlib import closing
from types import SimpleNamespace
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from .steps import Flow, Step

T = TypeVar("T")


class Network(Protocol):
    """Opens the session that a flow's steps are given. The driver closes it."""

    def session(self) -> Any: ...
    def async_session(self) -> Any: ...


class _Offline:
    """The network of a flow that sends nothing. Steps that wait still close its sessions."""

    def session(self) -> Any:
        return SimpleNamespace(close=lambda: None)

    def async_session(self) -> Any:
        return SimpleNamespace(close=_do_nothing)


async def _do_nothing() -> None:
    pass


_OFFLINE = _Offline()


def stream(flow: Flow[object], network: Network = _OFFLINE) -> Generator[Any, None, None]:
    """Carry out a flow's steps, and yield its output."""
    with closing(network.session()) as session, closing(flow):
        try:
            item = next(flow)
            while True:
                if not isinstance(item, Step):
                    yield item
                    item = next(flow)
                    continue
                try:
                    result = item.run(session)
                except Exception as error:
                    item = flow.throw(error)
                else:
                    item = flow.send(result)
        except StopIteration:
            return


def run(flow: Flow[T], network: Network = _OFFLINE) -> T:
    """Return the result of a flow that has no output."""
    results: list[T] = list(stream(_output_result(flow), network))
    return results[0]


def _output_result(flow: Flow[T]) -> Flow[None]:
    yield (yield from flow)


async def astream(flow: Flow[object], network: Network = _OFFLINE) -> AsyncGenerator[Any, None]:
    """Carry out a flow's steps, and yield its output."""
    session = network.async_session()
    try:
        while type(item := await _next_output(flow, session)) is not _End:
            yield item
    finally:
        await _close(flow, session)


async def arun(flow: Flow[T], network: Network = _OFFLINE) -> T:
    """Return the result of a flow that has no output."""
    session = network.async_session()
    try:
        end: _End[T] = await _next_output(flow, session)
        return end.result
    finally:
        await _close(flow, session)


class _End(NamedTuple, Generic[T]):
    result: T


async def _next_output(flow: Flow[object], session: Any) -> Any:
    """Carry out steps until the flow yields output, or ends.

    It is a plain coroutine, since an async generator would cost each waiting call several objects.
    """
    try:
        item = next(flow)
        while isinstance(item, Step):
            try:
                result = await item.arun(session)
            except Exception as error:
                item = flow.throw(error)
            else:
                item = flow.send(result)
    except StopIteration as end:
        return _End(end.value)
    return item


async def _close(flow: Flow[object], session: Any) -> None:
    flow.close()
    await session.close()
