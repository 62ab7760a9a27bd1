"""Budgets in a database. PostgreSQL joins in under `make test-postgres`."""

import asyncio
import json
import multiprocessing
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

from integration_tests.support import aeventually, eventually
from langchain_deepseek_messages.errors import (
    InvalidRequestError,
    ReplyWarning,
    SpendLimitError,
    SpendStoreError,
)
from langchain_deepseek_messages.spend import SpendStore, track_spend
from langchain_deepseek_messages.testing import Emulator, Reply, Stall
from tests.support import image_block, picture

SHARED = "langchain_deepseek_messages._admission.store.shared_budget"
# Output alone has a price, so that a reply of 1,000 tokens costs a cent at any hour.
CENT_A_REPLY = {
    "max_tokens": 1000,
    "models": {"deepseek-flash": {"prices": {"input": 0, "cache_read": 0, "output": 10}}},
}
REPLY = Reply("One two three.", usage={"output_tokens": 1000})

WORKER = """
import asyncio, json, sys
from langchain_deepseek_messages import ChatDeepSeekMessages
from langchain_deepseek_messages.errors import SpendLimitError
from langchain_deepseek_messages.spend import SpendStore, track_spend

url, settings, limit, calls = json.loads(sys.argv[1])
model, store = ChatDeepSeekMessages(**settings), SpendStore(url)

async def web_request():
    with track_spend(limit, store=store, name="acme"):
        try:
            await model.ainvoke("Go")
        except SpendLimitError as error:
            assert error.code == "SPEND_LIMIT", error

async def main():
    await asyncio.gather(*(web_request() for _ in range(calls)))

print("Ready", flush=True)
sys.stdin.readline()
asyncio.run(main())
"""


@pytest.fixture
def store(database_url):
    return SpendStore(database_url)


def service(line=REPLY, **settings):
    emulator = Emulator(line if callable(line) else lambda request: line)
    return emulator, emulator.chat_model(**CENT_A_REPLY | settings)


def start_workers(count, url, served, limit, calls):
    """Start processes, and let them all go at the same moment."""
    settings = {"base_url": served.server.base_url, "api_key": "key", **CENT_A_REPLY}
    command = [sys.executable, "-c", WORKER, json.dumps([url, settings, limit, calls])]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    workers = [subprocess.Popen(command, **pipes) for _ in range(count)]
    for worker in workers:
        with worker.stdout:
            worker.stdout.readline()
    for worker in workers:
        worker.stdin.close()
    return workers


class Switch:
    """An engine whose database can be turned off, at a statement or just after a commit."""

    def __init__(self, url):
        self.is_down = False
        self.loses_commit_reply = False
        self.statements = []
        self.engine = sqlalchemy.create_engine(url)
        sqlalchemy.event.listen(self.engine, "before_cursor_execute", self._execute)
        commit = self.engine.dialect.do_commit

        def commit_and_fail(connection):
            commit(connection)
            if self.loses_commit_reply:
                self.loses_commit_reply = False
                raise self.engine.dialect.dbapi.OperationalError("the connection was lost")

        self.engine.dialect.do_commit = commit_and_fail

    def _execute(self, *arguments):
        self.statements.append(threading.current_thread())
        if self.is_down:
            raise sqlalchemy.exc.OperationalError("", None, OSError("the server is down"))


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
    workers = start_workers(4, database_url, served, limit=0.605, calls=50)
    assert [worker.wait(120) for worker in workers] == [0] * 4
    assert len(served.emulator.requests) == 61
    assert SpendStore(database_url).total("acme") == pytest.approx(0.61)


def test_a_killed_workers_reservation_expires(database_url, store, serve, monkeypatch):
    served = serve([Stall(REPLY, seconds=600)])
    (worker,) = start_workers(1, database_url, served, limit=0.015, calls=1)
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
    monkeypatch.setattr("langchain_deepseek_messages._admission.store.pool._ANSWER_SECONDS", 0.05)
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


@pytest.mark.parametrize("url", ["spend.db", "nosuch://u:hush@h/d", "sqlite+aiosqlite://", None])
def test_what_is_no_database_is_refused_without_its_password(url):
    with pytest.raises(InvalidRequestError, match="SpendStore") as caught:
        SpendStore(url)
    assert "hush" not in str(caught.value)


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
