"""Budgets in a database. PostgreSQL joins in under `make test-postgres`."""

import asyncio
import multiprocessing
import re
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy
from langchain_core.messages import HumanMessage

from integration_tests.spend_support import REPLY, STORE, Switch, service, start_workers
from integration_tests.support import aeventually, eventually
from langchain_deepseek_messages.errors import (
    InvalidRequestError,
    ReplyWarning,
    SpendLimitError,
    SpendStoreError,
)
from langchain_deepseek_messages.spend import SpendStore, track_spend
from langchain_deepseek_messages.testing import Emulator, Stall
from tests.support import image_block, picture

SHARED = f"{STORE}.shared_budget"
DEAR = {"models": {"deepseek-flash": {"prices": {"input": 0, "cache_read": 0, "output": 100}}}}


@pytest.fixture
def store(database_url):
    return SpendStore(database_url)


@pytest.fixture
def switch(database_url, monkeypatch):
    monkeypatch.setattr(f"{SHARED}._RETRY_SECONDS", 0.05)
    yield (switch := Switch(database_url))
    switch.is_down = False


def test_blocks_with_one_name_share_a_limit_and_keep_their_own_totals(store, invoke):
    emulator, model = service()
    for _ in range(3):
        with track_spend(0.025, store=store, name="acme") as spend:
            invoke(model, "Go")
        assert spend.total == pytest.approx(0.01)
    with (
        track_spend(0.025, store=store, name="acme"),
        pytest.raises(SpendLimitError, match="3 USD"),
    ):
        invoke(model, "Go")
    with track_spend(0.025, store=store, name="globex"):
        invoke(model, "Go")
    assert store.total("acme") == asyncio.run(store.atotal("acme")) == pytest.approx(0.03)
    assert (len(emulator.requests), store.total("nobody")) == (4, 0)


def test_four_workers_make_the_tables_together_and_end_within_one_call(database_url, serve):
    served = serve(lambda request: Stall(REPLY, seconds=0.05, keep_alive=False))
    workers = start_workers([None] * 4, database_url, served, limit=0.605, calls=50)
    assert [worker.wait(120) for worker in workers] == [0] * 4
    assert len(served.emulator.requests) == 61
    assert SpendStore(database_url).total("acme") == pytest.approx(0.61)


def test_workers_of_release_0_1_share_a_budget_with_these(database_url, serve, tmp_path):
    command = ["git", "archive", "a73aa5d", "langchain_deepseek_messages"]
    archive = subprocess.run(command, capture_output=True, cwd=Path(__file__).parents[1])
    if archive.returncode:
        pytest.skip("This copy lacks the project's history")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=tmp_path, check=True)
    served = serve(lambda request: Stall(REPLY, seconds=0.05, keep_alive=False))
    workers = start_workers([tmp_path, None] * 2, database_url, served, limit=0.605, calls=20)
    assert [worker.wait(120) for worker in workers] == [0] * 4
    assert len(served.emulator.requests) == 61
    assert SpendStore(database_url).total("acme") == pytest.approx(0.61)


def test_a_killed_workers_reservation_expires(database_url, store, serve, monkeypatch):
    served = serve([Stall(REPLY, seconds=600)])
    (worker,) = start_workers([None], database_url, served, limit=0.015, calls=1)
    assert eventually(lambda: served.emulator.requests)
    worker.kill()
    worker.wait()
    emulator, model = service()

    async def wait_for_the_lease():
        call = asyncio.create_task(model.ainvoke("Go"))
        await asyncio.wait([call], timeout=0.6)
        assert not emulator.requests
        now = time.time
        monkeypatch.setattr(time, "time", lambda: now() + 60)
        await call

    with track_spend(0.015, store=store, name="acme"):
        asyncio.run(wait_for_the_lease())
    assert store.total("acme") == pytest.approx(0.01)


async def test_a_live_call_keeps_its_reservation_past_the_lease(database_url, monkeypatch):
    monkeypatch.setattr(f"{SHARED}._RENEW_SECONDS", 0.05)
    first, second = Switch(database_url), SpendStore(database_url)
    emulator, model = service()
    with track_spend(0.015, store=SpendStore(first.engine), name="acme"):
        await anext(stream := model.astream("Long"))
    now, seen = time.time, len(first.statements)
    monkeypatch.setattr(time, "time", lambda: now() + 3600)
    assert await aeventually(lambda: len(first.statements) > seen + 6)
    with track_spend(0.015, store=second, name="acme"):
        call = asyncio.create_task(model.ainvoke("Next"))
        await asyncio.wait([call], timeout=0.6)
        assert len(emulator.requests) == 1
        await stream.aclose()
        await call


async def test_a_cancelled_call_settles_what_arrived_and_frees_the_rest(store):
    emulator, model = service(Stall("Word " * 100, seconds=600, after=-3))
    with track_spend(0.01, store=store, name="acme") as spend:
        calls = [asyncio.create_task(model.ainvoke("Go")) for _ in range(3)]
        assert await aeventually(lambda: emulator.requests)
        for call in calls:
            call.cancel()
        await asyncio.wait(calls)
        assert 0 < await store.atotal("acme") == pytest.approx(spend.total)
        await asyncio.wait_for(service()[1].ainvoke("Go"), 10)


def test_a_stream_that_is_stopped_is_settled_and_its_reader_may_call(store):
    _, model = service()
    with track_spend(0.015, store=store, name="acme") as spend:
        for _ in model.stream("Outer"):
            model.invoke("Inner")
            break
    assert 0.01 < store.total("acme") == pytest.approx(spend.total)


@pytest.mark.parametrize("content", ["Go", [image_block(picture())]], ids=["text", "upload"])
def test_while_the_database_is_down_a_call_with_a_limit_sends_nothing(switch, content, invoke):
    emulator, model = service()
    switch.is_down = True
    with track_spend(5, store=SpendStore(switch.engine), name="acme"):
        with pytest.raises(SpendStoreError, match="the server is down"):
            invoke(model, [HumanMessage(content)])
        assert len(emulator.requests) == len(emulator.files.uploads) == 0
        switch.is_down = False
        assert invoke(model, [HumanMessage(content)]).text


def test_a_database_that_does_not_answer_counts_as_down(switch, monkeypatch):
    monkeypatch.setattr(f"{STORE}.pool._ANSWER_SECONDS", 0.05)
    answer = threading.Event()
    sqlalchemy.event.listen(
        switch.engine, "before_cursor_execute", lambda *_: answer.wait() and None
    )
    with track_spend(5, store=SpendStore(switch.engine), name="acme"):
        for _ in range(2):
            with pytest.raises(SpendStoreError, match="no answer"):
                service()[1].invoke("Go")
    answer.set()


@pytest.mark.parametrize("fault", ["is_down", "loses_commit_reply"])
def test_a_reply_is_returned_if_settling_fails_and_is_stored_once(switch, store, fault, invoke):
    _, model = service(lambda request: setattr(switch, fault, True) or REPLY)
    with track_spend(5, store=SpendStore(switch.engine), name="acme"):  # noqa: SIM117
        with pytest.warns(ReplyWarning, match="will be stored"):
            assert invoke(model, "Go").text == REPLY.text
    switch.is_down, seen = False, len(switch.statements)
    assert eventually(lambda: len(switch.statements) >= seen + 3 and store.total("acme"))
    assert store.total("acme") == pytest.approx(0.01)


@pytest.mark.parametrize("is_async", [False, True])
def test_total_first_stores_what_this_worker_still_owes(switch, monkeypatch, is_async):
    monkeypatch.setattr(f"{SHARED}._RETRY_SECONDS", 600)
    _, model = service(lambda request: setattr(switch, "is_down", True) or REPLY)
    store = SpendStore(switch.engine)
    with track_spend(5, store=store, name="acme"), pytest.warns(ReplyWarning):
        model.invoke("Go")
    switch.is_down = False
    total = asyncio.run(store.atotal("acme")) if is_async else store.total("acme")
    assert total == pytest.approx(0.01)


def test_a_block_with_no_limit_goes_on_without_the_database(switch, store):
    switch.is_down = True
    with track_spend(store=SpendStore(switch.engine), name="acme"), pytest.warns(ReplyWarning):
        service()[1].invoke("Go")
    switch.is_down = False
    assert eventually(lambda: store.total("acme") == pytest.approx(0.01))


async def test_waiters_share_their_statements_and_none_runs_on_the_event_loop(switch):
    emulator, model = service(Stall(REPLY, seconds=600))
    with track_spend(0.015, store=SpendStore(switch.engine), name="acme"):
        calls = [asyncio.create_task(model.ainvoke("Go")) for _ in range(100)]
        assert await aeventually(lambda: emulator.requests)
        await asyncio.sleep(0.3)
        seen = len(switch.statements)
        await asyncio.sleep(0.5)
        assert len(switch.statements) - seen < 20
        for call in calls:
            call.cancel()
        await asyncio.wait(calls)
    assert threading.current_thread() not in switch.statements


def test_a_name_is_data(store):
    names = [
        "",
        "a",
        "A",
        "a ",
        "a\0",
        "'; DROP TABLE deepseek_spend_workers; --",
        "%",
        "租户/一月",
    ]
    names += ["\ud800", "\\ud800", "long" * 50_000]
    _, model = service()
    for name in names:
        with track_spend(0.005, store=store, name=name):
            model.invoke("Go")
    assert [store.total(name) for name in names] == pytest.approx([0.01] * len(names))


@pytest.mark.parametrize("limit", [5, None])
def test_one_name_has_one_currency(store, limit):
    emulator = Emulator(["Hi"])
    with track_spend(limit, store=store, name="acme"):
        emulator.chat_model().invoke("Go")
    with track_spend(limit, store=store, name="acme"):  # noqa: SIM117
        with pytest.raises(InvalidRequestError, match="kept in USD"):
            emulator.chat_model(currency="CNY").invoke("Go")
    assert len(emulator.requests) == 1


def test_names_nest_and_a_name_inside_itself_counts_once(store):
    emulator, model = service()
    with (
        track_spend(5, store=store, name="all"),
        track_spend(0.015, store=store, name="acme"),
        track_spend(1, store=store, name="acme"),
    ):
        model.batch(["Go"] * 5, return_exceptions=True)
    assert [store.total("all"), store.total("acme")] == pytest.approx([0.02, 0.02])
    assert len(emulator.requests) == 2


@pytest.mark.parametrize("workers", [1, 2])
async def test_names_nested_in_opposite_orders_do_not_deadlock(database_url, workers):
    stores, (_, model) = [SpendStore(database_url) for _ in range(workers)], service(**DEAR)

    async def web_request(store, outer, inner):  # each name has room for one call at a time
        with track_spend(50, store=store, name=outer), track_spend(40, store=store, name=inner):
            await model.ainvoke("Go", max_tokens=300_000)

    emulator, slow = service(Stall(REPLY, seconds=600), **DEAR)
    with track_spend(50, store=stores[-1], name="a"):  # so that the others line up
        first = asyncio.create_task(slow.ainvoke("Go", max_tokens=300_000))
        assert await aeventually(lambda: emulator.requests)
    orders = [(stores[0], "a", "b"), (stores[-1], "b", "a")] * 3
    requests = [asyncio.create_task(web_request(*order)) for order in orders]
    await asyncio.wait(requests, timeout=0.5)
    first.cancel()
    await asyncio.wait_for(asyncio.gather(*requests), 30)
    assert stores[0].total("b") == pytest.approx(0.6)


@pytest.mark.parametrize("outer", [None, "all", "zone"])
async def test_a_tenants_queue_holds_none_of_the_money_of_an_outer_budget(store, outer):
    emulator, slow = service(Stall(REPLY, seconds=600))

    async def web_request(model, tenant):
        with track_spend(0.015, store=store, name=tenant):
            return await model.ainvoke("Go")

    with track_spend(0.035, store=outer and store, name=outer):
        queue = [asyncio.create_task(web_request(slow, "busy")) for _ in range(20)]
        assert await aeventually(lambda: emulator.requests)
        assert await asyncio.wait_for(web_request(service()[1], "quiet"), 10)
    assert len(emulator.requests) == 1
    for call in queue:
        call.cancel()
    await asyncio.wait(queue)


async def test_many_tenants_share_a_few_threads_and_a_long_queue_is_no_outage(switch, monkeypatch):
    store, (_, model), threads = SpendStore(switch.engine), service(), []
    store.total("")
    monkeypatch.setattr(f"{STORE}.pool._ANSWER_SECONDS", 1.0)

    @sqlalchemy.event.listens_for(switch.engine, "commit")
    def commit_slowly(connection):  # so that the first 100 transactions take over a second
        threads.append(sum(each.name == "deepseek-spend" for each in threading.enumerate()))
        time.sleep(0.015 if switch.engine.name == "sqlite" else 0.12)

    async def web_request(name):
        with track_spend(5, store=store, name=name):
            await model.ainvoke("Go")

    await asyncio.gather(*(web_request(str(number)) for number in range(100)))
    assert max(threads) <= 10  # of which some may be ending
    assert store.total("0") == store.total("99") == pytest.approx(0.01)


@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_threads_that_make_the_first_calls_after_a_fork_are_one_worker(database_url):
    engine, (_, model) = sqlalchemy.create_engine(database_url), service()
    store = SpendStore(engine)
    sqlalchemy.event.listen(engine, "engine_disposed", lambda _: time.sleep(0.05))

    def web_request(_):
        with track_spend(5, store=store, name="acme"):
            model.invoke("Go")

    def serve():
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(web_request, range(8)))

    web_request(0)
    (child := multiprocessing.get_context("fork").Process(target=serve)).start()
    child.join(60)
    with engine.connect() as connection:
        rows = connection.exec_driver_sql("SELECT spent FROM deepseek_spend_workers").scalars()
        assert sorted(rows) == pytest.approx([0.01, 0.08])


@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_a_forked_worker_keeps_a_row_of_its_own(store):
    _, model = service()
    with track_spend(5, store=store, name="acme"):
        model.invoke("Parent")
        child = multiprocessing.get_context("fork").Process(target=model.invoke, args=["Child"])
        child.start()
        model.invoke("Parent")
        child.join(60)
    assert store.total("acme") == pytest.approx(0.03)


def test_threads_share_a_database_in_memory():
    store, (_, model) = SpendStore(" sqlite://\n"), service()

    def web_request(number):
        with track_spend(5, store=store, name=f"tenant {number % 2}"):
            model.invoke("Go")

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(web_request, range(8)))
    assert store.total("tenant 0") == pytest.approx(0.04)


@pytest.mark.parametrize(
    "arguments",
    [{"name": "acme"}, {"store": True}, {"store": True, "name": 7}, {"store": "a.db", "name": "a"}],
)
def test_a_store_needs_a_name_and_a_name_a_store(arguments):
    if arguments.get("store") is True:
        arguments = {**arguments, "store": SpendStore("sqlite://")}
    with pytest.raises(InvalidRequestError), track_spend(5, **arguments):
        pass


@pytest.mark.parametrize(
    "url",
    [
        "spend.db",
        "nosuch://u:hush@h/d",
        "mysql://u:hush@h/d",
        "postgresql+asyncpg://u:hush@h/d",
        "sqlite+aiosqlite://",
        None,
    ],
)
def test_what_is_no_database_is_refused_without_its_password(url):
    with pytest.raises(InvalidRequestError, match="SpendStore") as caught:
        SpendStore(url)
    assert "hush" not in str(caught.value)


@pytest.mark.parametrize("scheme", ["postgres", "postgresql", "postgresql+psycopg"])
def test_a_missing_driver_is_named(scheme, monkeypatch):
    for driver in ("psycopg", "psycopg2"):
        monkeypatch.setitem(sys.modules, driver, None)
    with pytest.raises(ImportError, match=r"cannot load psycopg.*install psycopg\[binary\]"):
        SpendStore(f"{scheme}://u:hush@127.0.0.1/d")


def test_sqlite_needs_no_syntax_of_recent_versions(tmp_path):
    engine, statements = sqlalchemy.create_engine(f"sqlite:///{tmp_path}/spend.db"), []
    sqlalchemy.event.listen(engine, "before_cursor_execute", lambda *of: statements.append(of[2]))
    with track_spend(5, store=SpendStore(engine), name="acme"):
        service()[1].invoke("Go")
    assert statements
    assert not re.search("RETURNING|ON CONFLICT", " ".join(statements))  # from 3.35 and 3.24


@pytest.fixture
def version_1(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "spend.db")) as connection:
        connection.executescript((Path(__file__).parent / "stored/spend_1.sql").read_text("utf-8"))
        yield connection, SpendStore(f"sqlite:///{path}")


def test_tables_of_version_1_open(version_1):
    _, store = version_1
    with track_spend(0.015, store=store, name="acme/2027-01"):
        service()[1].invoke("Go")
    assert store.total("acme/2027-01") == pytest.approx(0.02)


def test_tables_of_a_later_version_are_refused(version_1):
    connection, store = version_1
    connection.executescript("INSERT INTO deepseek_spend_version VALUES (2)")
    with pytest.raises(SpendStoreError, match="version 2"):
        store.total("acme/2027-01")
