"""Many calls against an account's concurrency limit."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.messages import HumanMessage

from integration_tests.support import (
    echo,
    every_backend,  # noqa: F401
)
from langchain_deepseek_messages.errors import RateLimitError
from langchain_deepseek_messages.testing import Emulator, Stall, Status
from tests.support import b64

NAMED = "Your current concurrency is 6, which exceeds your concurrency limit of 5 based on"


def slowly(seconds=0.02):
    return lambda request: Stall(echo(request), seconds=seconds, after=1, keep_alive=False)


def texts(count):
    return [str(number) for number in range(count)]


def rejected(emulator):
    return sum(bool(request.rejection) for request in emulator.requests)


async def test_a_batch_loses_nothing_and_its_wait_spends_no_time_out(serve):
    served = serve(slowly(0.05), limit=5, timeout=2, max_retries=1)
    assert [reply.text for reply in await served.model.abatch(texts(300))] == texts(300)
    assert 0 < rejected(served.emulator) <= 300


def test_threads_loops_and_models_share_one_gate():
    emulator = Emulator(slowly(), concurrency_limit=3)

    def work(number):
        model = emulator.chat_model()
        return model.batch(texts(20)) if number % 2 else asyncio.run(model.abatch(texts(20)))

    with ThreadPoolExecutor(4) as threads:
        batches = list(threads.map(work, range(4)))
    assert [[reply.text for reply in batch] for batch in batches] == [texts(20)] * 4
    before = rejected(emulator)
    work(0)
    assert rejected(emulator) - before <= 2


async def test_a_429_with_no_figure_lowers_the_limit_too_and_it_creeps_back_up():
    emulator = Emulator(lambda r: Status(429) if 2 < len(emulator.requests) < 9 else slowly()(r))
    model = emulator.chat_model(max_retries=1)
    await model.abatch(texts(8))
    assert emulator.peak_concurrency <= 3
    await model.abatch(texts(100))
    assert emulator.peak_concurrency > 8


async def test_a_fixed_limit_is_kept_and_calls_go_in_order():
    emulator = Emulator(slowly())
    model = emulator.chat_model(max_concurrent_requests=2)
    await asyncio.gather(*(model.ainvoke(text) for text in texts(20)))
    assert emulator.peak_concurrency == 2
    assert [echo(request) for request in emulator.requests] == texts(20)


def test_slots_that_another_worker_holds_are_waited_for_up_to_the_time_out(pauses):
    assert Emulator([*[Status(429, NAMED)] * 10, "Hi"]).chat_model().invoke("Go").text == "Hi"
    pauses.clear()
    with pytest.raises(RateLimitError) as caught:
        Emulator(lambda request: Status(429, NAMED)).chat_model(timeout=20).invoke("Go")
    assert (caught.value.concurrency_limit, round(sum(pauses))) == (5, 20)


@pytest.mark.parametrize(("text", "max_retries"), [("Slow down", 2), (NAMED, 0)])
def test_other_429s_spend_retries(text, max_retries, pauses):
    emulator = Emulator(lambda request: Status(429, text))
    with pytest.raises(RateLimitError):
        emulator.chat_model(max_retries=max_retries).invoke("Go")
    assert len(emulator.requests) == max_retries + 1


async def test_a_queue_that_stands_still_times_out():
    model = Emulator(slowly(60)).chat_model(max_concurrent_requests=1)
    holder = asyncio.create_task(model.ainvoke("Long"))
    await asyncio.sleep(0.1)
    with pytest.raises(RateLimitError, match="No slot came free"):
        await model.ainvoke("Next", timeout=0.1)
    holder.cancel()


async def test_cancelled_and_abandoned_calls_free_their_slot(serve):
    model = serve(
        lambda r: slowly(60 if echo(r) == "Long" else 0)(r), max_concurrent_requests=1
    ).model
    tasks = [asyncio.create_task(model.ainvoke("Long")) for _ in range(3)]
    await asyncio.sleep(0.2)
    for task in tasks:
        task.cancel()
    async for _ in model.astream("One two three"):
        break
    assert (await model.ainvoke("Next", timeout=5)).text == "Next"


def test_a_call_made_while_reading_a_stream_does_not_deadlock():
    model = Emulator(echo).chat_model(max_concurrent_requests=1, timeout=5)

    async def nested():
        stream = (model | (lambda message: message)).astream("One two")
        inner = [(await model.ainvoke("In")).text async for _ in model.astream("One two")]
        return {*inner, *[model.invoke("In").text async for _ in stream]}

    assert {model.invoke("In").text for _ in model.stream("One two")} == {"In"}
    assert asyncio.run(nested()) == {"In"}


async def test_a_sync_call_does_not_wait_for_the_loop_that_it_blocks():
    model = Emulator(slowly(0.2)).chat_model(max_concurrent_requests=1, timeout=2)
    holder = asyncio.create_task(model.ainvoke("Async"))
    await asyncio.sleep(0.05)
    assert (model.invoke("Sync").text, (await holder).text) == ("Sync", "Async")


def pdf(number):
    data = b64(b"%PDF-" + str(number).encode())
    return [HumanMessage([{"type": "file", "base64": data, "mime_type": "application/pdf"}])]


@pytest.mark.parametrize("limit", [15, 4])
async def test_40_documents_at_once_are_each_uploaded_once(limit):
    emulator = Emulator(lambda request: "Read.")
    emulator.files.max_document_uploads = limit
    emulator.files.faults = [Stall(seconds=0.3, keep_alive=False)] * 40
    # The last ones queue for longer than this, which must not count against them.
    model = emulator.chat_model(attachments={"document_timeout": 0.8 if limit == 15 else 5})
    await model.abatch([pdf(number) for number in range(40)])
    assert len(emulator.files.uploads) == 40


@pytest.mark.parametrize("status", [429, 503])
def test_an_upload_that_was_turned_away_is_sent_again(status, pauses):
    emulator = Emulator(["Read."])
    emulator.files.faults = [Status(status)]
    assert emulator.chat_model().invoke(pdf(0)).text == "Read."
