import asyncio
import copy
import gc
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from integration_tests.support import (
    PATIENCE_SECONDS,
    aeventually,
    echo,
    eventually,
    every_backend,  # noqa: F401
)
from langchain_deepseek_messages.testing import Cut, Stall, Status
from tests.support import add_up

STALLS_MIDWAY = Stall("One two three four", seconds=60, after=-4)


def test_finished_calls_share_one_connection(serve):
    served = serve(["One", Status(503, headers={"retry-after": "0"}), "Two", "Three"])
    model = served.model

    texts = [
        model.invoke("Go").text,
        add_up(list(model.stream("Go"))).text,
        model.invoke("Go").text,
    ]

    assert texts == ["One", "Two", "Three"]
    assert served.server.connections == 1


async def test_finished_async_calls_share_one_connection(serve):
    served = serve(echo)
    for text in "One", "Two":
        assert (await served.model.ainvoke(text)).text == text
        assert add_up([chunk async for chunk in served.model.astream(text)]).text == text
    assert served.server.connections == 1


def test_a_dropped_connection_is_replaced(serve, pauses):
    served = serve([Cut("Hal"), "Whole"])
    assert served.model.invoke("Go").text == "Whole"
    assert served.server.connections == 2


def test_an_abandoned_stream_closes_its_connection(serve):
    served = serve([STALLS_MIDWAY, "Next"])

    for _ in served.model.stream("Go"):
        assert served.server.open_connections == 1
        break

    assert eventually(lambda: served.server.open_connections == 0)
    assert served.model.invoke("Go").text == "Next"


async def test_an_abandoned_async_stream_closes_its_connection(serve):
    served = serve([STALLS_MIDWAY])

    async for _ in served.model.astream("Go"):
        assert served.server.open_connections == 1
        break

    assert await aeventually(lambda: served.server.open_connections == 0)


async def test_a_cancelled_call_closes_its_connection_and_is_not_repeated(serve):
    served = serve([STALLS_MIDWAY, "Next"])
    task = asyncio.create_task(served.model.ainvoke("Go"))
    assert await aeventually(lambda: served.emulator.requests)

    task.cancel()

    with pytest.raises(asyncio.CancelledError):
        await task
    assert await aeventually(lambda: served.server.open_connections == 0)
    assert (await served.model.ainvoke("Go")).text == "Next"


def test_one_model_serves_threads_and_their_event_loops(serve):
    model = serve(echo).model
    texts = [f"Call {number}" for number in range(40)]

    def call(text):
        return model.invoke(text).text, asyncio.run(model.ainvoke(text)).text

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(call, texts)) == [(text, text) for text in texts]


def test_each_event_loop_closes_its_connections_when_it_ends(serve):
    served = serve(echo, max_retries=0)
    assert [asyncio.run(served.model.ainvoke(text)).text for text in "abcde"] == list("abcde")
    assert eventually(lambda: served.server.open_connections == 0)


async def test_concurrent_streams_are_not_capped(serve):
    """httpx would stop at 100. Nobody is answered until all have arrived."""
    everyone = threading.Barrier(count := 300, timeout=6 * PATIENCE_SECONDS)

    def when_all_are_here(request):
        everyone.wait()
        return echo(request)

    model = serve(when_all_are_here, max_retries=0).model
    replies = await asyncio.gather(*(model.ainvoke(str(number)) for number in range(count)))
    assert [int(reply.text) for reply in replies] == list(range(count))


async def test_a_closed_model_has_no_connections_and_stays_usable(serve):
    served = serve(echo)
    served.model.invoke("Sync")
    await served.model.ainvoke("Async")

    served.model.close()
    assert await aeventually(lambda: served.server.open_connections == 1)
    served.model.invoke("Sync")
    await served.model.aclose()
    assert await aeventually(lambda: served.server.open_connections == 0)

    assert (await served.model.ainvoke("Again")).text == "Again"


def test_closing_lets_a_running_stream_finish(serve):
    served = serve(["One two three"])
    first = next(stream := served.model.stream("Go"))

    served.model.close()

    assert add_up([first, *stream]).text == "One two three"
    assert eventually(lambda: served.server.open_connections == 0)


async def test_the_callers_clients_are_never_closed(serve):
    with httpx.Client() as client:
        async with httpx.AsyncClient() as async_client:
            served = serve(echo, http_client=client, http_async_client=async_client)
            for _ in range(2):
                served.model.invoke("Sync")
                await served.model.ainvoke("Async")
                await served.model.aclose()
            assert served.server.connections == 2


def test_a_collected_model_closes_its_connections(serve):
    served = serve(echo)
    served.model.invoke("Go")

    del served.model
    gc.collect()

    assert eventually(lambda: served.server.open_connections == 0)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
async def test_a_used_model_can_be_copied(serve, duplicate):
    model = serve(echo).model
    model.invoke("Sync")
    await model.ainvoke("Async")

    twin = duplicate(model)

    assert twin == model
    assert (twin.invoke("One").text, (await twin.ainvoke("Two")).text) == ("One", "Two")


async def test_one_models_wide_batch_leaves_another_its_keep_alive(serve, monkeypatch):
    monkeypatch.setattr("langchain_deepseek_messages._http.descriptors._MAX_IDLE", 4)
    wide, other = serve(lambda request: Stall("Hi", seconds=0.1)), serve(echo)
    await wide.model.abatch(["Go"] * 12)
    for _ in range(3):
        await other.model.ainvoke("Go")
    assert other.server.connections == 1
    assert await aeventually(lambda: wide.server.open_connections <= 3)


async def test_idle_connections_expire_with_no_further_call(serve, monkeypatch):
    monkeypatch.setattr("langchain_deepseek_messages._http.pool.KEEP_ALIVE_SECONDS", 0.5)
    served = serve(echo)
    served.model.invoke("Sync")
    await served.model.ainvoke("Async")
    assert served.server.connections == 2
    assert await aeventually(lambda: served.server.open_connections == 0)
