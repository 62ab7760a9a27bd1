"""The queue through outages, pauses and nested calls, on an injected clock."""

import asyncio
import contextvars
from contextlib import closing

import httpx
import pytest
from langchain_core.output_parsers import StrOutputParser

from langchain_deepseek_messages.errors import RateLimitError, RequestTimeoutError, ServerError
from langchain_deepseek_messages.testing import Emulator, Stall
from tests.admission.service import Service, failures, texts
from tests.clock import Pool

pytestmark = pytest.mark.usefixtures("clock")


def down_until(seconds, status=503):
    return lambda now: httpx.Response(status) if now < seconds else None


@pytest.mark.parametrize(("status", "max_retries"), [(503, 2), (504, 1)])
async def test_an_outage_holds_the_queue_and_loses_nothing(status, max_retries):
    service = Service(fault=down_until(5, status))
    model = service.model(max_concurrent_requests=20, max_retries=max_retries)
    assert not failures(await model.abatch(texts(200), return_exceptions=True))
    assert len(set(service.prompts[: sum(arrival < 5 for arrival in service.arrivals)])) == 20
    assert service.peak == 20


async def test_after_the_hold_each_call_fails_by_its_own_attempts(clock):
    service = Service(fault=down_until(10**6))
    model = service.model(max_concurrent_requests=5, timeout=1)
    results = await model.abatch(texts(100), return_exceptions=True)
    assert {type(result) for result in results} == {ServerError}
    assert 60 <= clock.elapsed < 67


async def test_an_outage_of_long_ago_does_not_shorten_the_next_hold(clock):
    service = Service(fault=down_until(650))
    model = service.model(max_concurrent_requests=5)
    with pytest.raises(ServerError):
        await model.ainvoke("Lone")
    await asyncio.sleep(600)
    assert not failures(await model.abatch(texts(20), return_exceptions=True))


async def test_a_lone_call_fails_after_its_own_retries(clock):
    service = Service(fault=down_until(10**6))
    model = service.model()
    for _ in range(2):
        began = clock.elapsed
        with pytest.raises(ServerError):
            await model.ainvoke("Go")
        assert clock.elapsed - began < 2
    assert len(service.arrivals) == 6


async def test_one_request_that_always_fails_does_not_hold_the_rest(clock):
    service = Service()
    service.fault = lambda now: httpx.Response(500) if service.prompts[-1] == "7" else None
    model = service.model(max_concurrent_requests=5)
    results = await asyncio.gather(*map(model.ainvoke, texts(100)), return_exceptions=True)
    assert failures(results) == [results[7]]
    assert clock.elapsed < 25 + 8 + 2


@pytest.mark.parametrize("status", [429, 503])
async def test_retry_after_holds_the_whole_queue(status):
    paused = lambda now: httpx.Response(status, headers={"retry-after": "30"})  # noqa: E731
    service = Service(fault=lambda now: paused(now) if now < 30 else None)
    model = service.model(max_concurrent_requests=10, timeout=10)
    assert not failures(await model.abatch(texts(200), return_exceptions=True))
    assert sum(arrival < 30 for arrival in service.arrivals) == 10


async def test_time_outs_are_not_progress(clock):
    emulator = Emulator(lambda request: Stall("Late", seconds=600, keep_alive=False))
    model = emulator.chat_model(max_concurrent_requests=2, timeout=1, max_retries=0)
    results = await model.abatch(texts(40), return_exceptions=True)
    assert {type(result) for result in results} == {RequestTimeoutError, RateLimitError}
    assert clock.elapsed < 4


@pytest.mark.parametrize("seconds", [1.5, 5])
async def test_slow_readers_do_not_break_the_cap(seconds):
    service = Service(seconds=0.1)
    model = service.model(max_concurrent_requests=2)

    async def read_slowly(text):
        await asyncio.sleep(int(text))
        async for _ in model.astream(text):
            await asyncio.sleep(seconds)

    await asyncio.gather(*map(read_slowly, texts(12)))
    assert service.peak == 2


async def test_a_readers_call_goes_first_and_passes_the_cap_by_one(clock):
    service, waits = Service(seconds=1), []
    model = service.model(max_concurrent_requests=2)

    async def read_and_ask(text):
        stream = model.astream(text)
        await anext(stream)
        began = clock.elapsed
        await model.ainvoke("Nested")
        waits.append(clock.elapsed - began)
        return [chunk async for chunk in stream]

    await asyncio.gather(*map(read_and_ask, texts(30)))
    assert service.peak == 3
    assert max(waits) < 2.5


async def test_readers_calls_behind_a_chain_do_not_starve(clock):
    service, waits = Service(seconds=1), []
    model = service.model(max_concurrent_requests=2)

    async def read_and_ask(text):
        stream = (model | StrOutputParser()).astream(text)
        await anext(stream)
        began = clock.elapsed
        await model.ainvoke("Nested")
        waits.append(clock.elapsed - began)
        return [chunk async for chunk in stream]

    await asyncio.gather(*map(read_and_ask, texts(20)))
    assert (service.peak, max(waits) < 10) == (3, True)


async def test_a_readers_call_waits_for_a_slot_that_will_come_free():
    service = Service(seconds=1)
    model = service.model(max_concurrent_requests=2)
    stream = model.astream("Outer")
    await anext(stream)
    others = asyncio.ensure_future(asyncio.gather(*(_apart(model, text) for text in texts(5))))
    await asyncio.sleep(0.1)
    await model.ainvoke("Nested")
    await stream.aclose()
    await others
    assert (service.peak, service.prompts.index("Nested")) == (2, 2)


@pytest.mark.parametrize("chained", [False, True])
async def test_a_blocking_readers_call_is_known_at_once(chained, clock):
    model = Emulator(lambda request: "One two").chat_model(max_concurrent_requests=1)
    reader = model | StrOutputParser() if chained else model

    def peek(stream):
        return next(stream)

    def read_and_ask():
        stream = reader.stream("Outer")
        peek(stream)
        return [model.invoke("Nested").text for _ in stream]

    with closing(Pool(1)) as pool:
        assert set(await pool.run(read_and_ask)) == {"One two"}
    assert clock.elapsed < 1


def _apart(model, text):
    return asyncio.create_task(model.ainvoke(text), context=contextvars.Context())


async def test_streams_that_are_left_unfinished_do_not_stop_the_queue_for_good(clock):
    model = Service().model(max_concurrent_requests=1)
    kept = model.astream("Kept")
    waiting = [asyncio.ensure_future(anext(kept)), *(_apart(model, text) for text in texts(3))]
    await asyncio.gather(*waiting)
    await kept.aclose()
    assert 30 < clock.elapsed < 120
