"""Many calls against an account's concurrency limit."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from langchain_core.messages import HumanMessage

from integration_tests.support import (
    echo,
    every_backend,  # noqa: F401
)
from langchain_deepseek_messages import ChatDeepSeekMessages
from langchain_deepseek_messages.errors import RateLimitError, RequestTimeoutError, TransportError
from langchain_deepseek_messages.extensions import Contribution
from langchain_deepseek_messages.spend import track_spend
from langchain_deepseek_messages.testing import Emulator, Stall, Status
from tests.support import HELLO, b64, mocked, sse, start, streamed

NAMED = "Your current concurrency is 6, which exceeds your concurrency limit of 5 based on"


def slowly(seconds=0.02):
    return lambda request: Stall(echo(request), seconds=seconds, after=1, keep_alive=False)


def texts(count):
    return [str(number) for number in range(count)]


def rejected(emulator):
    return sum(bool(request.rejection) for request in emulator.requests)


async def test_a_batch_loses_nothing(serve):
    served = serve(slowly(0.05), limit=5, max_retries=1)
    assert [reply.text for reply in await served.model.abatch(texts(120))] == texts(120)
    assert 0 < rejected(served.emulator) <= 120


async def test_the_wait_for_a_slot_spends_no_time_out(clock):
    model = Emulator(slowly(0.5), concurrency_limit=5).chat_model(timeout=1, max_retries=1)
    assert [reply.text for reply in await model.abatch(texts(120))] == texts(120)
    assert clock.elapsed > 10


def test_threads_loops_and_models_share_one_queue():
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


async def test_a_429_with_no_figure_lowers_the_limit_too_and_it_creeps_back_up(clock):
    emulator = Emulator(lambda r: Status(429) if 2 < len(emulator.requests) < 9 else slowly()(r))
    model = emulator.chat_model(max_retries=1)
    await model.abatch(texts(8))
    assert emulator.peak_concurrency <= 3
    await model.abatch(texts(100))
    assert emulator.peak_concurrency > 8


async def test_a_fixed_limit_is_kept_and_calls_go_in_order(clock):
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


async def test_a_queue_that_stands_still_times_out(clock):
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


async def test_a_sync_call_that_blocks_the_accounts_only_stream_gives_up(pauses):
    def answer(request):
        if echo(request) == "Outer":
            return "One two"
        return Status(429, NAMED.replace("of 5", "of 1")) if len(pauses) < 50 else "Too late"

    emulator = Emulator(answer)
    model = emulator.chat_model(timeout=1)
    stream = model.astream("Outer")
    await anext(stream)
    with pytest.raises(RateLimitError):
        model.invoke("Inner")
    await stream.aclose()
    assert len(emulator.requests) < 10


def test_a_rate_limit_inside_a_stream_spends_a_retry(pauses):
    requests = []

    def answer(request):
        requests.append(request)
        assert len(requests) <= 2
        error = {"type": "rate_limit_error", "message": NAMED}
        return streamed([sse([start(), {"type": "error", "error": error}])])

    with pytest.raises(RateLimitError):
        mocked(answer, max_retries=1).invoke("Go")
    assert len(requests) == 2


async def test_calls_that_all_get_429s_do_not_wait_for_each_other(clock):
    requests = []

    async def refuse(request):
        requests.append(request)
        assert len(requests) < 20
        await asyncio.sleep(0.02)
        return httpx.Response(429, text="Monthly quota used", headers={"retry-after": "0"})

    model = mocked(refuse, max_retries=1, max_concurrent_requests=4)
    failures = await model.abatch(texts(2), return_exceptions=True)
    assert [type(failure) for failure in failures] == [RateLimitError] * 2


async def test_refusals_keep_a_queue_moving(clock):
    requests = []

    async def refuse(request):
        requests.append(request)
        await asyncio.sleep(0.1)
        return httpx.Response(400, text="Content Exists Risk")

    model = mocked(refuse, timeout=0.5, max_concurrent_requests=1)
    await model.abatch(texts(22), return_exceptions=True)
    assert len(requests) == 22


async def test_the_limit_on_token_counts_creeps_back_up(clock):
    requests, in_flight, peaks = [], set(), []

    async def count(request):
        requests.append(request)
        is_refused = len(requests) <= 6
        in_flight.add(request)
        peaks.append(len(in_flight))
        await asyncio.sleep(0.02)
        in_flight.remove(request)
        return httpx.Response(429 if is_refused else 200, json={"input_tokens": 3})

    model = mocked(count, max_retries=2, api_key="key-of-a-queue-of-its-own")
    await asyncio.gather(*(model.acount_tokens(text) for text in texts(6)))
    peaks.clear()
    await asyncio.gather(*(model.acount_tokens(text) for text in texts(60)))
    assert max(peaks) > 3


def test_an_accept_callback_may_call_the_model():
    emulator = Emulator(echo)
    model = emulator.chat_model(max_concurrent_requests=1, timeout=2)
    contribution = Contribution({}, accept=lambda: model.invoke("Inner"))
    model.invoke("Outer", request_extensions=[lambda body: contribution])
    assert [echo(request) for request in emulator.requests] == ["Outer", "Inner"]


async def test_an_unread_stream_keeps_its_slot_while_the_queue_moves(clock):
    in_flight, peaks = set(), []

    async def answer(request):
        in_flight.add(request)
        peaks.append(len(in_flight))
        await asyncio.sleep(0.05)
        in_flight.remove(request)
        return streamed([sse([event]) for event in HELLO])

    model = mocked(answer, max_concurrent_requests=2)
    kept = model.astream("Kept")
    await anext(kept)
    await model.abatch(texts(20))
    await kept.aclose()
    assert max(peaks) == 1


async def test_a_large_request_to_a_silent_server_times_out(serve, monkeypatch):
    # With no other limit on the head, only the backend's own time-out can end the wait.
    monkeypatch.setattr("langchain_deepseek_messages._http.session.head_seconds", lambda *_: 3600)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        model = serve(echo, timeout=0.2, max_retries=0).model
        with pytest.raises(RequestTimeoutError):
            await asyncio.wait_for(model.ainvoke("x " * 200_000, base_url=url), 20)


async def test_a_large_request_arrives_whole(serve):
    served = serve(lambda request: "Read.")
    await served.model.ainvoke(prompt := " ".join(texts(40_000)))
    assert echo(served.emulator.requests[0]) == prompt


def pdf(number):
    data = b64(b"%PDF-" + str(number).encode())
    return [HumanMessage([{"type": "file", "base64": data, "mime_type": "application/pdf"}])]


@pytest.mark.parametrize("limit", [15, 4])
async def test_40_documents_at_once_are_each_uploaded_once(limit, clock):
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


@pytest.mark.parametrize(("is_listening", "fee"), [(True, 0.000225), (False, 0)])
async def test_an_upload_is_billed_if_it_is_dropped_and_not_if_it_never_connects(
    is_listening, fee, backend
):
    async def hang_up(reader, writer):
        await reader.readuntil(b"%PDF-")
        writer.close()

    async with await asyncio.start_server(hang_up, "127.0.0.1") as server:
        model = ChatDeepSeekMessages(
            base_url=f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}",
            api_key="key",
            http_backend=backend,
            max_retries=1,
            models={"deepseek-flash": {"prices": {"input": 1, "cache_read": 1, "output": 1}}},
        )
        if not is_listening:
            server.close()
        with track_spend() as spend, pytest.raises(TransportError):
            await model.files.aupload(b"%PDF-1.7", "a.pdf", purpose="text_recognition")
        await model.aclose()
    assert spend.total == pytest.approx(fee)
