"""Shared budgets when a connection, a pooler or a process misbehaves."""

import asyncio
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import textwrap
from contextlib import contextmanager

import pytest
import sqlalchemy

from integration_tests.spend_support import CENT_A_REPLY, REPLY, STORE, Relay, Switch, service
from integration_tests.support import eventually
from langchain_deepseek_messages.errors import SpendStoreError
from langchain_deepseek_messages.spend import SpendStore, track_spend

on_postgres = pytest.mark.parametrize("database_url", ["postgres"], indirect=True)

SHORT_TIMES = {
    "engine._IDLE_SECONDS": 1.0,
    "engine._STATEMENT_SECONDS": 1.6,
    "engine._SILENCE_SECONDS": 2,
    "pool._ANSWER_SECONDS": 3.5,
    "shared_budget._RETRY_SECONDS": 0.05,
    "exiting._LAST_ATTEMPT_SECONDS": 3.0,
}

PROGRAM = """
import importlib, json, logging, multiprocessing, signal, sys, time
import sqlalchemy
from langchain_deepseek_messages import ChatDeepSeekMessages
from langchain_deepseek_messages.spend import SpendStore, track_spend

url, settings, times = json.loads(sys.argv[1])
for name, seconds in times.items():
    module, _, constant = name.rpartition(".")
    setattr(importlib.import_module(module), constant, seconds)
logging.basicConfig(level=logging.ERROR)
engine = sqlalchemy.create_engine(url)
model, store = ChatDeepSeekMessages(**settings), SpendStore(engine)

def web_request():
    with track_spend(store=store, name="acme"):
        model.invoke("Go")

def break_database(seconds):
    until = time.monotonic() + seconds

    @sqlalchemy.event.listens_for(engine, "before_cursor_execute")
    def refuse(*_):
        if time.monotonic() < until:
            raise sqlalchemy.exc.OperationalError("", None, OSError("the server is down"))
"""


@pytest.fixture(autouse=True)
def _short_times(monkeypatch):
    for name, seconds in SHORT_TIMES.items():
        monkeypatch.setattr(f"{STORE}.{name}", seconds)


@pytest.fixture
def start(serve):
    """Start a process that runs `PROGRAM`, and then some more code."""
    served, processes = serve(lambda request: REPLY), []
    settings = {"base_url": served.server.base_url, "api_key": "key", **CENT_A_REPLY}
    times = {f"{STORE}.{name}": seconds for name, seconds in SHORT_TIMES.items()}

    def start(url, code):
        program, arguments = PROGRAM + textwrap.dedent(code), json.dumps([url, settings, times])
        command = [sys.executable, "-c", program, arguments]
        processes.append(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


def log_of(process):
    log = process.communicate(timeout=60)[1]
    assert process.returncode == 0, log
    return log


def web_request(store, name="acme"):
    with track_spend(5, store=store, name=name):
        return service()[1].invoke("Go")


@pytest.fixture
def relay(database_url):
    with Relay(database_url) as relay:
        yield relay


@on_postgres
@pytest.mark.parametrize("give", [str, sqlalchemy.create_engine], ids=["url", "engine"])
@pytest.mark.parametrize("after", [b"BEGIN", b"INTO deepseek_spend_workers", b"COMMIT"])
def test_a_call_outlasts_a_connection_that_goes_silent(relay, give, after):
    store = SpendStore(give(relay.url))
    web_request(store)
    relay.silent_after = after
    web_request(store)
    assert relay.silent_after is None
    assert store.total("acme") == pytest.approx(0.02)


@on_postgres
def test_a_name_recovers_from_silence_in_the_ping_of_a_users_engine(relay):
    store = SpendStore(sqlalchemy.create_engine(relay.url, pool_pre_ping=True))
    web_request(store)
    relay.silence()
    with pytest.raises(SpendStoreError, match="no answer"):
        web_request(store)
    web_request(store)
    assert store.total("acme") == pytest.approx(0.02)


@on_postgres
def test_a_server_that_accepts_and_says_nothing_fails_calls_and_totals(relay):
    store, relay.silences_new = SpendStore(relay.url), True
    with pytest.raises(SpendStoreError, match="timeout"):
        web_request(store)
    with pytest.raises(SpendStoreError, match="timeout"):
        asyncio.run(store.atotal("acme"))
    relay.silences_new = False
    assert web_request(store)


@on_postgres
def test_a_process_exits_though_its_connection_is_silent(relay, start):
    relay.silences_new = True
    assert "0.01 USD spent under 'acme' is not stored" in log_of(start(relay.url, "web_request()"))


@on_postgres
def test_a_frozen_worker_loses_its_lock_and_counts_once_when_it_thaws(database_url, start):
    store = SpendStore(database_url)
    web_request(store)
    code = """
        @sqlalchemy.event.listens_for(engine, "commit", once=True)
        def freeze(_):
            signal.raise_signal(signal.SIGSTOP)  # in this thread, so that it gets no further
    """
    worker = start(database_url, f"store.total('')\n{textwrap.dedent(code)}\nweb_request()")
    assert os.WIFSTOPPED(os.waitpid(worker.pid, os.WUNTRACED)[1])
    web_request(store)
    worker.send_signal(signal.SIGCONT)
    log_of(worker)
    assert store.total("acme") == pytest.approx(0.03)


def test_a_lock_that_is_never_freed_fails_calls_until_it_is(database_url):
    store = SpendStore(database_url)
    web_request(store)
    with sqlalchemy.create_engine(database_url).begin() as holder:
        holder.exec_driver_sql("UPDATE deepseek_spend_budgets SET name = name")
        with pytest.raises(SpendStoreError, match=r"timeout|locked"):
            web_request(store)
        if holder.dialect.name == "postgresql":
            assert web_request(store, "globex")
    assert web_request(store)


@on_postgres
def test_a_users_connection_is_left_as_it_was(database_url):
    engine = sqlalchemy.create_engine(database_url, pool_size=1, max_overflow=0)

    def state():
        with engine.connect() as connection:
            settings = connection.exec_driver_sql("SHOW ALL").all()
            prepared = connection.exec_driver_sql("TABLE pg_prepared_statements").all()
            return settings, prepared, connection.connection.prepare_threshold

    before, store = state(), SpendStore(engine)
    for _ in range(6):
        web_request(store)
    assert state() == before


@on_postgres
def test_a_server_that_has_dropped_its_connections_fails_no_call(database_url):
    store = SpendStore(database_url.replace("postgresql+psycopg:", "postgres:"))
    web_request(store)
    with sqlalchemy.create_engine(database_url).connect() as connection:
        connection.exec_driver_sql(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
            " WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )
    assert web_request(store)


@contextmanager
def pgbouncer(url, folder):
    """Run PgBouncer in transaction mode, with fewer sessions than it has clients."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    assert program, "No PgBouncer was found. Run: apt-get install pgbouncer"
    url = sqlalchemy.make_url(url)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = f"""
        [databases]
        * = host={url.host} port={url.port} user={url.username} password={url.password}
        [pgbouncer]
        listen_addr = 127.0.0.1
        listen_port = {port}
        unix_socket_dir =
        auth_type = any
        pool_mode = transaction
        default_pool_size = 2
    """
    (path := folder / "pgbouncer.ini").write_text(textwrap.dedent(settings))
    user = ["--user", "postgres"] if os.geteuid() == 0 else []  # it refuses to run as root

    def is_listening():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([program, "--quiet", *user, path]) as process:
        try:
            assert eventually(is_listening)
            yield url.set(port=port).render_as_string(hide_password=False)
        finally:
            process.kill()


@on_postgres
@pytest.mark.parametrize("give", [str, sqlalchemy.create_engine], ids=["url", "engine"])
@pytest.mark.filterwarnings("error::langchain_deepseek_messages.errors.ReplyWarning")
async def test_pgbouncer_in_transaction_mode(database_url, tmp_path, give):
    _, model = service()

    async def tenant(store, name):
        for _ in range(10):
            with track_spend(5, store=store, name=name):
                await model.ainvoke("Go")

    with pgbouncer(database_url, tmp_path) as url:
        stores = [SpendStore(give(url)) for _ in range(2)]
        await asyncio.gather(*(tenant(store, name) for store in stores for name in "abcd"))
        assert [stores[0].total(name) for name in "abcd"] == pytest.approx([0.2] * 4)
        with sqlalchemy.create_engine(url).connect() as connection:
            assert connection.exec_driver_sql("SHOW statement_timeout").scalar() == "0"


def test_a_reservation_whose_commit_was_not_confirmed_is_taken_back(database_url):
    switch = Switch(database_url)
    store = SpendStore(switch.engine)
    store.total("acme")
    switch.loses_commit_reply = True
    with pytest.raises(SpendStoreError):
        web_request(store)

    def reserved():
        with switch.engine.connect() as connection:
            return connection.scalar(sqlalchemy.text("SELECT reserved FROM deepseek_spend_workers"))

    assert eventually(lambda: reserved() == 0)


@pytest.mark.parametrize("where", ["main", "child"])
def test_an_exit_waits_for_a_database_that_is_briefly_down(database_url, start, where):
    code = f"""
        def main():
            web_request()
            break_database(1)
            web_request()

        if {where == "main"}:
            main()
        else:
            multiprocessing.get_context("fork").Process(target=main).start()
    """
    log = log_of(start(database_url, code))
    assert "ReplyWarning" in log
    assert "not stored" not in log
    assert SpendStore(database_url).total("acme") == pytest.approx(0.02)


def test_an_exit_gives_up_in_the_end_and_logs_what_is_lost(database_url, start):
    log = log_of(start(database_url, "web_request(); break_database(600); web_request()"))
    assert log.count("0.01 USD spent under 'acme' is not stored") == 1
    assert SpendStore(database_url).total("acme") == pytest.approx(0.01)


def test_a_stream_that_is_left_open_does_not_hang_the_exit(database_url, start):
    code = """
        with track_spend(5, store=store, name="acme"):
            next(stream := model.stream("Go"))
    """
    assert "Traceback" not in log_of(start(database_url, code))


def test_gevent_may_patch_after_a_store_is_made(database_url, start):
    code = """
        import gevent.monkey

        gevent.monkey.patch_all()
        gevent.joinall([gevent.spawn(web_request) for _ in range(5)], raise_error=True)
        break_database(1)
        web_request()
    """
    log_of(start(database_url, code))
    assert SpendStore(database_url).total("acme") == pytest.approx(0.06)
