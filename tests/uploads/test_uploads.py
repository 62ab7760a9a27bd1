import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from langchain_core.messages import HumanMessage
from langchain_core.stores import InMemoryByteStore

from langchain_deepseek_messages.errors import AttachmentWarning, InvalidRequestError
from langchain_deepseek_messages.testing import Cut, Emulator, Stall, Status
from tests.support import image_block, picture, quietly

DAY = 86_400
STALE = Status(400, "file data not found for file_id")


@pytest.fixture
def emulator():
    return Emulator(lambda request: "Seen.")


def showing(*seeds):
    return [HumanMessage([image_block(picture(seed=seed)) for seed in seeds])]


def sources(request):
    return [block["source"]["type"] for block in request.body["messages"][0]["content"]]


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.005)


def test_ten_turns_send_each_image_once(emulator):
    images, sizes, history = [picture(512, 512, seed=seed) for seed in range(10)], [], []
    hooks = {"request": [lambda request: sizes.append(int(request.headers["content-length"]))]}
    client = httpx.Client(transport=emulator.transport, event_hooks=hooks)
    model = emulator.chat_model(http_client=client)

    for image in images:
        history.append(HumanMessage(["What is this?", image_block(image)]))
        history.append(model.invoke(history))

    assert [file.data for file in emulator.files.uploads] == images
    assert {file.lifetime for file in emulator.files.uploads} == {7 * DAY}
    assert emulator.requests[-1].prompt.count("<｜image｜>") == 10
    assert sum(sizes) < 1.1 * sum(map(len, images))


def test_uploads_are_scoped_by_root_and_key(emulator, invoke):
    root = "http://127.0.0.1/anthropic"
    for settings, uploads in [
        ({"base_url": root}, 1),
        ({"base_url": f"{root}/v1/"}, 1),
        ({"base_url": "http://127.0.0.1/other"}, 2),
        ({"base_url": root, "api_key": f"other-{id(emulator)}-{time.time()}"}, 3),
    ]:
        invoke(emulator.chat_model(**settings), showing(1, 1))
        assert len(emulator.files.uploads) == uploads


def test_the_files_beta_joins_the_callers(emulator):
    emulator.chat_model(default_headers={"Anthropic-Beta": "mine"}).invoke(showing(1))
    assert emulator.requests[0].headers["anthropic-beta"] == "mine,files-api-2025-04-14"


def test_a_version_1_record_in_a_byte_store(emulator, invoke):
    """The key and the record as users have stored them. They must open in every later release."""
    image = b"GIF89a\x01\x00\x01\x00\x00\x00\x00,\x00\x00\x00\x00\x01\x00\x01\x00\x00\x02\x00;"
    key = (
        "deepseek-files/a16bba5047eccd370e615e152855246d/"
        "user_data-09f9f507e1b9603cb213244da6e536b850fc6934a4e28701a53a341562e62c34"
    )
    store, history = InMemoryByteStore(), [HumanMessage([image_block(image)])]
    model = emulator.chat_model(api_key="stored-key", attachments={"store": store})
    file = emulator.files.add(image, "earlier.gif", mime_type="image/gif")
    record = {"version": 1, "file_id": file.id, "uploaded_at": time.time(), "lifetime": 7 * DAY}

    store.mset([(key, json.dumps(record).encode())])
    invoke(model, history)
    assert emulator.files.uploads == []

    for unusable in b"\xff", json.dumps({**record, "version": 2}).encode():
        store.mset([(key, unusable)])
        invoke(model, history)
        written = json.loads(store.mget([key])[0])
        assert written.keys() == record.keys()
        assert (written["version"], written["file_id"]) == (1, emulator.files.uploads[-1].id)


def test_a_store_that_is_down_costs_only_an_upload(emulator):
    class Down(InMemoryByteStore):
        def mget(self, keys):
            raise ConnectionError

    with pytest.warns(AttachmentWarning, match="store failed"):
        emulator.chat_model(attachments={"store": Down()}).invoke(showing(1))
    assert sources(emulator.requests[0]) == ["file"]


def test_reuse_ends_an_hour_before_the_original_upload_expires(emulator, monkeypatch):
    model, start = emulator.chat_model(), time.time()
    for age, uploads in (0, 1), (6 * DAY, 1), (7 * DAY - 3700, 1), (7 * DAY - 3500, 2):
        monkeypatch.setattr(time, "time", lambda age=age: start + age)
        model.invoke(showing(1))
        assert len(emulator.files.uploads) == uploads


@pytest.mark.parametrize("store", [None, InMemoryByteStore()])
def test_a_stale_id_is_uploaded_again(emulator, invoke, store):
    model = emulator.chat_model(attachments={"store": store})
    invoke(model, showing(1, 2))
    gone = emulator.files.stored.pop(emulator.files.uploads[0].id)

    invoke(model, showing(1, 2))

    assert [file.data for file in emulator.files.uploads[2:]] == [gone.data]
    assert [bool(request.rejection) for request in emulator.requests] == [False, True, False]


def test_files_that_expired_early_are_all_uploaded_again(emulator):
    model = emulator.chat_model()
    model.invoke(showing(*range(60)))
    emulator.files.advance(7 * DAY)
    assert model.invoke(showing(*range(60))).text == "Seen."
    assert len(emulator.files.uploads) == 120


def test_an_unnamed_stale_id_drops_all_and_repeats_only_once():
    emulator = Emulator([STALE, STALE, "Never."])
    with pytest.raises(InvalidRequestError):
        emulator.chat_model().invoke(showing(1, 2))
    assert (len(emulator.files.uploads), len(emulator.requests)) == (4, 2)


def test_the_callers_own_stale_id_and_other_errors_are_raised():
    emulator = Emulator([Status(400)])
    theirs = HumanMessage([{"type": "image", "file_id": "file-api-gone"}])
    for history in [*showing(1), theirs], showing(1):
        with pytest.raises(InvalidRequestError):
            emulator.chat_model().invoke(history)
    assert (len(emulator.files.uploads), len(emulator.requests)) == (1, 2)


def test_a_full_quota_deletes_only_our_oldest_files(emulator, invoke):
    files, model = emulator.files, emulator.chat_model()
    names = ["holiday.png", "langchain-deepseek-messages-notes.txt"]
    theirs = [files.add(b"x", name) for name in names]
    invoke(model, showing(1))
    ours = [files.add(b"x", f"langchain-deepseek-messages-{n:032x}.png") for n in range(1100)]
    files.max_files = len(files.stored)

    invoke(model, showing(1, 2, 3))

    assert sources(emulator.requests[-1]) == ["file"] * 3
    assert set(files.stored) == {file.id for file in [*theirs, *files.uploads, *ours[100:]]}


async def test_concurrent_calls_share_one_cleanup(emulator):
    for number in range(30):
        emulator.files.add(b"x", f"langchain-deepseek-messages-{number:032x}.png")
    emulator.files.max_files = 30

    await emulator.chat_model().abatch([showing(seed) for seed in range(10)])

    assert [sources(request) for request in emulator.requests] == [["file"]] * 10
    assert [method for method, _ in emulator.files.requests].count("DELETE") == 30


def test_a_quota_that_stays_full_falls_back(emulator):
    emulator.files.add(b"x", "holiday.png")
    emulator.files.max_bytes = 1
    with pytest.warns(AttachmentWarning, match="QUOTA"):
        emulator.chat_model().invoke(showing(1))
    assert (sources(emulator.requests[0]), len(emulator.files.stored)) == (["base64"], 1)


@pytest.mark.parametrize(
    "fault", [Status(500), Status(402), Status(200, body=b"<html>"), Cut(), Stall(seconds=5)]
)
def test_any_other_failure_sends_every_image_inline(emulator, invoke, fault):
    model = emulator.chat_model(attachments={"image_timeout": 0.3})
    invoke(model, showing(1))
    emulator.files.faults = [fault]

    with pytest.warns(AttachmentWarning, match="sent inline"):
        invoke(model, showing(1, 2))

    assert sources(emulator.requests[-1]) == ["base64", "base64"]
    assert "anthropic-beta" not in emulator.requests[-1].headers
    assert len(emulator.files.requests) == 2


def test_an_endpoint_with_no_files_route_is_asked_once(emulator):
    emulator.files.available = False
    with quietly():
        emulator.chat_model().invoke(showing(1))
    emulator.chat_model().invoke(showing(2))
    assert (len(emulator.files.requests), sources(emulator.requests[1])) == (1, ["base64"])


def test_threads_and_loops_share_one_upload(emulator):
    emulator.files.faults = [Stall(seconds=0.2)]
    model, history = emulator.chat_model(), showing(1)
    calls = [lambda: model.invoke(history), lambda: asyncio.run(model.ainvoke(history))] * 4
    with ThreadPoolExecutor(len(calls)) as pool:
        assert [reply.text for reply in pool.map(lambda call: call(), calls)] == ["Seen."] * 8
    assert len(emulator.files.uploads) == 1


async def test_cancelling_the_first_waiter_does_not_fail_the_others(emulator):
    emulator.files.faults = [Stall(seconds=1)]
    first, second = (asyncio.create_task(emulator.chat_model().ainvoke(showing(1))) for _ in "12")
    await until(lambda: emulator.files.requests)
    await asyncio.sleep(0.1)
    first.cancel()

    assert (await second).text == "Seen."
    assert (len(emulator.files.uploads), len(emulator.requests)) == (1, 1)


async def test_a_waiter_takes_over_when_the_starter_closes_its_client(emulator):
    emulator.files.faults = [Stall(seconds=30)]

    async def handle(base_url):
        async with httpx.AsyncClient(trust_env=False) as client:
            model = emulator.chat_model(base_url=base_url, http_async_client=client)
            return await model.ainvoke(showing(1))

    with emulator.serve() as server:
        first = asyncio.create_task(handle(server.base_url))
        await until(lambda: emulator.files.requests)
        second = asyncio.create_task(handle(server.base_url))
        await asyncio.sleep(0.3)
        first.cancel()
        assert (await second).text == "Seen."
    assert sources(emulator.requests[0]) == ["file"]


async def test_a_sync_call_does_not_wait_for_the_loop_that_it_blocks(emulator):
    emulator.files.faults = [Stall(seconds=30)]
    model = emulator.chat_model(attachments={"image_timeout": 5})
    first = asyncio.create_task(model.ainvoke(showing(1)))
    await until(lambda: emulator.files.requests)

    assert model.invoke(showing(1)).text == (await first).text == "Seen."
    assert [sources(request) for request in emulator.requests] == [["file"]] * 2


def test_a_waiter_takes_over_when_the_uploading_loop_ends(emulator):
    emulator.files.faults = [Stall(seconds=30)]
    model = emulator.chat_model()

    async def start_and_leave(pool):
        task = asyncio.create_task(model.ainvoke(showing(1)))
        await until(lambda: emulator.files.requests)
        waiter = pool.submit(model.invoke, showing(1))
        await asyncio.sleep(0.2)
        return task, waiter

    with ThreadPoolExecutor(1) as pool:
        _, waiter = asyncio.run(start_and_leave(pool))
        assert waiter.result(10).text == "Seen."
    assert sources(emulator.requests[0]) == ["file"]


async def test_uploads_are_parallel_but_bounded_and_cancellation_stops_them(emulator):
    emulator.files.faults = [Stall(seconds=30)] * 6
    before = asyncio.all_tasks()
    call = asyncio.create_task(emulator.chat_model().ainvoke(showing(*range(6))))
    await until(lambda: len(emulator.files.requests) == 4)
    await asyncio.sleep(0.05)
    call.cancel()

    await until(lambda: asyncio.all_tasks() == before)
    assert call.cancelled()
    assert (len(emulator.files.requests), emulator.requests) == (4, [])


def test_a_files_route_that_answers_500_is_remembered():
    emulator = Emulator(lambda request: "Seen.")
    emulator.files.faults = [Status(500)] * 3
    with pytest.warns(AttachmentWarning, match="HTTP 500"):
        emulator.chat_model().invoke(showing(1))
    emulator.chat_model().invoke(showing(2))
    assert len(emulator.files.requests) == 1
