"""A spend limit holds for a batch, and ends with its block."""

import asyncio
import gc
import logging
import random
import warnings
from contextlib import aclosing
from datetime import UTC, datetime
from decimal import Decimal
from fractions import Fraction

import httpx
import pytest
from langchain_core.output_parsers import StrOutputParser

from langchain_deepseek_messages.errors import (
    RequestTimeoutError,
    ServerError,
    SettingsWarning,
    SpendLimitError,
)
from langchain_deepseek_messages.spend import OffPeakLimiter, track_spend
from langchain_deepseek_messages.testing import Emulator, Reply, Stall, Status
from tests.admission.service import Service, failures, texts
from tests.support import delta, mocked, opening, sse, start, streamed

A_MONDAY_AT_PEAK = datetime(2027, 3, 1, 7, 30, tzinfo=UTC)
TEXT = "The quick brown fox jumps over the lazy dog. "

pytestmark = pytest.mark.filterwarnings("ignore:Calls are waiting for the budget")


def answering(output_tokens, seconds=1):
    return Emulator(
        lambda request: Stall(Reply("Hi", usage={"output_tokens": output_tokens}), seconds=seconds)
    )


@pytest.mark.parametrize(
    ("sentences", "output_tokens", "max_tokens"),
    [(10, 100, None), (10, 20_000, None), (300, 5, 10), (300, 500, None)],
)
async def test_a_batch_ends_at_its_limit(sentences, output_tokens, max_tokens, clock):
    model = answering(output_tokens).chat_model(max_tokens=max_tokens)
    documents = [f"{number} {TEXT * sentences}" for number in texts(120)]
    one_call = (await model.ainvoke("? " + TEXT * sentences)).response_metadata["cost"]["total"]
    with track_spend(limit=40 * one_call) as spend:
        results = await model.abatch(documents, return_exceptions=True)
    assert 1 <= spend.total / spend.limit <= 1.1
    assert {type(failure) for failure in failures(results)} == {SpendLimitError}


@pytest.mark.parametrize("lengths", [range(200, 4000, 100), [50, 4000]])
async def test_replies_of_varied_lengths_keep_to_the_limit_too(lengths, clock):
    dice = random.Random(1)

    def respond(request):
        tokens = 5 if "Short" in request.prompt else dice.choice(lengths)
        reply = Reply("Hi", usage={"output_tokens": tokens})
        return Stall(reply, seconds=tokens / 100, keep_alive=False)

    model = Emulator(respond).chat_model()
    with track_spend(limit=0.1) as spend:
        await model.abatch(["Short"] * 30)
        await model.abatch(texts(200), return_exceptions=True)
    assert 1 <= spend.total / spend.limit <= 1.1


async def test_calls_that_wait_for_money_fail_by_their_own_attempts_in_an_outage(clock):
    service = Service(fault=lambda now: httpx.Response(503) if now < 10 else None)
    with track_spend(limit=0.02):
        calls = map(service.model().ainvoke, texts(50))
        results = await asyncio.gather(*calls, return_exceptions=True)
    assert {type(failure) for failure in failures(results)} == {ServerError}
    assert len(service.arrivals) - 50 in range(2 * len(failures(results)), 20)


@pytest.mark.parametrize(
    ("limit", "max_tokens", "count"), [(0.1, None, 1), (0.1, 65_536, 0), (10, None, 0)]
)
async def test_waiting_because_of_the_default_max_tokens_warns_once(
    limit, max_tokens, count, clock
):
    model = answering(1).chat_model(max_tokens=max_tokens)
    with warnings.catch_warnings(record=True, action="always") as caught, track_spend(limit):
        await model.abatch(texts(10))
        await model.abatch(texts(10))
    told = [(each.category, "Set a lower max_tokens" in str(each.message)) for each in caught]
    assert told == [(SettingsWarning, True)] * count


async def test_a_call_that_fits_passes_one_that_does_not(clock):
    model = answering(1, seconds=100).chat_model()
    with track_spend(limit=0.1):
        large = asyncio.ensure_future(model.abatch(texts(3)))
        await asyncio.sleep(1)
        await model.ainvoke("Small", max_tokens=100)
        assert clock.elapsed < 102
        await large


@pytest.mark.parametrize("limit", [Decimal("0.002"), Fraction(1, 500)])
async def test_a_limit_may_be_any_kind_of_number(limit, clock):
    with track_spend(limit=limit) as spend:
        results = await answering(4000).chat_model().abatch(texts(3), return_exceptions=True)
    assert [type(failure) for failure in failures(results)] == [SpendLimitError] * 2
    assert spend.limit is limit


async def test_a_budget_behind_a_dead_server_times_out(clock):
    model = Emulator(lambda request: Stall(seconds=600, keep_alive=False)).chat_model(timeout=1)
    with track_spend(limit=0.02):
        assert len(failures(await model.abatch(texts(40), return_exceptions=True))) == 40
    assert clock.elapsed < 3 * 4.5


async def test_readers_calls_get_through_a_budget_and_a_cap_together(clock):
    model = Service().model(max_concurrent_requests=2)

    async def read_and_ask(text):
        async with aclosing(model.astream(text)) as stream:
            await anext(stream)
            await model.ainvoke("Nested")

    with track_spend(limit=0.5):
        await asyncio.gather(*map(read_and_ask, texts(30)))
    assert clock.elapsed < 60


def test_threads_keep_to_the_inner_and_the_outer_limit():
    model = answering(1000, seconds=0.01).chat_model()
    one_call = model.invoke("0").response_metadata["cost"]["total"]
    with track_spend(limit=9.5 * one_call) as outer, track_spend(limit=100):
        model.batch(texts(40), {"max_concurrency": 40}, return_exceptions=True)
    assert outer.by_model["deepseek-flash"].requests == 10


async def test_a_generous_limit_holds_no_call(clock):
    emulator = answering(100)
    with track_spend(limit=10):
        await emulator.chat_model().abatch(texts(100))
    assert emulator.peak_concurrency == 100


@pytest.mark.parametrize("limit", [0, -0.5])
def test_a_limit_that_is_used_up_refuses_the_first_call(limit, invoke):
    emulator = answering(1)
    with track_spend(limit=limit), pytest.raises(SpendLimitError):
        invoke(emulator.chat_model(), "Go")
    assert not emulator.requests


async def test_a_cancelled_call_frees_what_it_had_reserved(clock):
    model = answering(1, seconds=100).chat_model()
    with track_spend(limit=0.01):
        calls = [asyncio.create_task(model.ainvoke(text)) for text in texts(3)]
        await asyncio.sleep(1)
        calls[0].cancel(), calls[1].cancel()
        await calls[2]
    assert clock.elapsed < 105


def test_a_streams_reader_may_call_the_model_under_a_tight_limit():
    model = Emulator(lambda request: "Hi").chat_model()
    with track_spend(limit=0.001):
        assert {model.invoke("Inner").text for _ in model.stream("Outer")} == {"Hi"}


def endless_text(request):
    events = [start(), opening(0, type="text", text=""), *[delta(0, "text_delta", text=TEXT)] * 99]
    return streamed([sse([event]) for event in events])


def test_a_reply_that_is_stopped_is_billed_for_what_arrived():
    model, read = mocked(endless_text), ""
    with track_spend() as spend:
        for chunk in model.stream("Go"):
            if len(read := read + chunk.text) > 2000:
                break
    assert spend.by_model["deepseek-flash"].output_tokens == model.get_num_tokens(read) > 400


async def test_a_cancelled_invoke_is_billed_for_what_arrived(clock):
    model = Emulator([Stall(TEXT * 100, seconds=60, after=-3, keep_alive=False)]).chat_model()
    with track_spend() as spend, pytest.raises(TimeoutError):
        await asyncio.wait_for(model.ainvoke("Go"), 1)
    assert spend.by_model["deepseek-flash"].output_tokens == model.get_num_tokens(TEXT * 100)


@pytest.mark.parametrize("reply_mode", ["stream", "whole"])
@pytest.mark.parametrize(("seconds", "patience"), [(300, 1), (1, 300)], ids=["cancel", "time-out"])
async def test_a_request_that_is_stopped_before_anything_arrives_is_billed_for_its_input(
    reply_mode, seconds, patience, clock
):
    emulator = Emulator([Stall("Late", seconds=60)])
    model = emulator.chat_model(reply_mode=reply_mode, timeout=seconds, max_retries=0)
    with track_spend() as spend, pytest.raises((TimeoutError, RequestTimeoutError)):
        await asyncio.wait_for(model.ainvoke(TEXT * 100), patience)
    used = spend.by_model["deepseek-flash"]
    assert used.input_tokens == model.get_num_tokens_from_messages([TEXT * 100])
    assert (used.output_tokens, used.cost > 0) == (0, True)


async def test_a_call_that_is_answered_with_an_error_is_free(clock):
    emulator = Emulator([Status(400), Status(504)])
    model = emulator.chat_model(max_retries=0)
    with track_spend() as spend:
        await model.abatch(texts(2), return_exceptions=True)
    assert (spend.total, spend.by_model["deepseek-flash"].requests) == (0, 2)


@pytest.mark.parametrize("tool", ["deepseek_web_search", "web_search_20250305"])
async def test_web_results_do_not_carry_a_batch_past_its_limit(tool, clock):
    searched = Stall(Reply("Hi", usage={"input_tokens": 76_000}), seconds=1)
    model = Emulator(lambda request: searched).chat_model(max_tokens=1000)
    model = model.bind_tools([{"type": tool, "name": "web_search"}])
    with track_spend(limit=0.5) as spend:
        results = await model.abatch(texts(100), return_exceptions=True)
    assert 0.5 <= spend.total < 0.5 + results[0].response_metadata["cost"]["total"]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: model.with_fallbacks([model]),
        lambda model: (model | StrOutputParser()).with_fallbacks([model]),
        lambda model: model.with_fallbacks([model]) | StrOutputParser(),
    ],
    ids=["model", "chain", "in a chain"],
)
async def test_a_stream_that_is_closed_behind_a_fallback_frees_its_money_and_slot(wrap, clock):
    model = Service(seconds=0).model(max_concurrent_requests=1)
    gc.disable()
    try:
        with track_spend(limit=0.01):
            async with aclosing(wrap(model).astream("Left")) as stream:
                await anext(stream)
            await asyncio.sleep(0.01)
            reply = await model.ainvoke("Next")
    finally:
        gc.enable()
    assert reply.response_metadata["seconds"]["queued"] < 0.01


@pytest.mark.parametrize("closes", [True, False])
async def test_a_block_in_a_generator_does_not_outlive_it(closes, clock):
    model, blocks = Emulator(lambda request: "One two").chat_model(), []

    async def handler():
        with track_spend(limit=1e-9) as spend:
            blocks.append(spend)
            async with aclosing(model.astream("Ann's")) as stream:
                async for chunk in stream:
                    yield chunk

    chunks = handler()
    await anext(chunks)
    if closes:
        await chunks.aclose()
    del chunks
    await asyncio.sleep(1)  # in which the loop closes it, in another context
    await model.abatch(["Bob's"] * 2)
    assert blocks[0].by_model["deepseek-flash"].requests == 1


def test_the_off_peak_limiter_waits_for_half_price(invoke, clock, caplog):
    clock.set_date(A_MONDAY_AT_PEAK)
    limiter = OffPeakLimiter()
    model = Emulator(lambda request: "Hi").chat_model(rate_limiter=limiter)
    assert not limiter.acquire(blocking=False)
    assert not asyncio.run(limiter.aacquire(blocking=False))

    with caplog.at_level(logging.WARNING):
        costs = [invoke(model, "Go").response_metadata["cost"] for _ in range(2)]

    assert [cost["peak"] for cost in costs] == [False, False]
    assert clock.elapsed == pytest.approx(2.5 * 3600, abs=1)
    assert caplog.messages == ["Prices are at their peak, so calls wait until 10:00 UTC"]
    assert limiter.acquire(blocking=False)
