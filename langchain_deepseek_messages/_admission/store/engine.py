"""Opens a SQLAlchemy engine, and lends its connections for transactions that cannot hang.

The engine may be the user's own, and PgBouncer shares a session between clients. So whatever is set
here lasts for one transaction.
"""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import sqlalchemy as sql

from ..._flow.timers import Timer
from ...errors import InvalidRequestError

POSTGRES_CONNECTIONS = 8
_IDLE_SECONDS = 5.0
_STATEMENT_SECONDS = 8.0
_SILENCE_SECONDS = 10

# At these levels a transaction that has waited for a lock sees what its holder wrote.
_ISOLATION = {"postgresql": "READ COMMITTED", "sqlite": "SERIALIZABLE"}
_LIBPQ_DRIVERS = ("psycopg", "psycopg2")
_SET_TIMEOUTS = sql.text(
    "SELECT set_config('idle_in_transaction_session_timeout', :idle, true),"
    " set_config('lock_timeout', :statement, true),"
    " set_config('statement_timeout', :statement, true)"
)
_NEEDS_BLOCKING_DRIVER = (
    "SpendStore needs a database URL or a SQLAlchemy Engine, with a blocking driver such as "
    "psycopg. It runs that in threads, so async calls are not held up."
)


def open_engine(given: object) -> sql.Engine:
    """Return a blocking engine for SQLite or PostgreSQL. This does not connect."""
    engine = _engine_for(given) if isinstance(given, str | sql.URL) else given
    if not isinstance(engine, sql.Engine):
        raise InvalidRequestError(_NEEDS_BLOCKING_DRIVER)
    _check(type(engine.dialect))
    return engine.execution_options(isolation_level=_ISOLATION[engine.dialect.name])


def _check(dialect: type[sql.Dialect]) -> None:
    if dialect.name not in _ISOLATION:
        raise InvalidRequestError("SpendStore works on SQLite and PostgreSQL only.")
    if dialect.is_async:
        raise InvalidRequestError(_NEEDS_BLOCKING_DRIVER)


def _engine_for(given: str | sql.URL) -> sql.Engine:
    url = _read_url(given)
    _check(url.get_dialect())
    try:
        return sql.create_engine(url, **_options_for(url))
    except ImportError as cause:
        raise ImportError(
            f"SpendStore cannot load {url.get_driver_name()}, the database driver for this URL. "
            "For PostgreSQL, install psycopg[binary] and start the URL with postgresql://."
        ) from cause


def _read_url(given: str | sql.URL) -> sql.URL:
    try:
        url = sql.make_url(given.strip() if isinstance(given, str) else given)
        if url.drivername in ("postgres", "postgresql"):  # as hosting services write it
            driver = next(filter(find_spec, _LIBPQ_DRIVERS), "psycopg")
            url = url.set(drivername=f"postgresql+{driver}")
        url.get_dialect()
    except (sql.exc.ArgumentError, ValueError):  # their text may hold the password
        raise InvalidRequestError(
            "SpendStore cannot read this URL. Use one like sqlite:///spend.db or "
            "postgresql://user:password@host/database."
        ) from None
    return url


def _options_for(url: sql.URL) -> dict[str, Any]:
    if url.get_backend_name() == "sqlite":
        # One connection, which the threads take turns on, serves a database in memory too.
        arguments = {"check_same_thread": False, "timeout": _STATEMENT_SECONDS}
        return {"poolclass": sql.StaticPool, "connect_args": arguments}
    options: dict[str, Any] = {"pool_size": POSTGRES_CONNECTIONS}
    if url.get_driver_name() in _LIBPQ_DRIVERS and "connect_timeout" not in url.query:
        options["connect_args"] = {"connect_timeout": _SILENCE_SECONDS}
    return options


@contextmanager
def transaction(engine: sql.Engine) -> Iterator[sql.Connection]:
    with engine.connect() as connection:
        if engine.dialect.name == "sqlite":
            with connection.begin():
                yield connection
            return
        with _cut_if_silent(connection), _unprepared(connection), connection.begin():
            timeouts = {"idle": f"{_IDLE_SECONDS}s", "statement": f"{_STATEMENT_SECONDS}s"}
            connection.execute(_SET_TIMEOUTS, timeouts)
            yield connection


@contextmanager
def _cut_if_silent(connection: sql.Connection) -> Iterator[None]:
    """Shut the socket down when time is up, since libpq would wait for an answer for ever."""
    if connection.dialect.driver not in _LIBPQ_DRIVERS:
        yield
        return
    # A duplicate, since libpq may close its own descriptor, and another file take the number.
    with socket.fromfd(connection.connection.fileno(), socket.AF_INET, socket.SOCK_STREAM) as line:
        timer = Timer(_SILENCE_SECONDS, lambda: line.shutdown(socket.SHUT_RDWR))
        try:
            yield
        finally:
            if not timer.cancel():
                connection.invalidate()


@contextmanager
def _unprepared(connection: sql.Connection) -> Iterator[None]:
    """Keep psycopg from preparing statements, which stay behind in the server's session."""
    if connection.dialect.driver != "psycopg":
        yield
        return
    driver: Any = connection.connection.driver_connection
    threshold, driver.prepare_threshold = driver.prepare_threshold, None
    try:
        yield
    finally:
        driver.prepare_threshold = threshold
