"""The tables of a `SpendStore`. They are a stored format: a change needs a new version.

Each worker has one row for each name, with all that it has spent and all that it has reserved now.
Only that worker writes the row, and always whole. So a write can be repeated after any failure,
and nothing is counted twice.
"""

import hashlib
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sql
from sqlalchemy.dialects import postgresql, sqlite

from ..errors import InvalidRequestError, SpendStoreError
from .shared_budget import DATABASE_SECONDS, LEASE_SECONDS, Totals

_VERSION = 1
_UPSERTS: dict[str, Any] = {"postgresql": postgresql.insert, "sqlite": sqlite.insert}
# At these levels a transaction that has waited for a lock sees what its holder wrote.
_ISOLATION = {"postgresql": "READ COMMITTED", "sqlite": "SERIALIZABLE"}

_tables = sql.MetaData()
_versions = sql.Table(
    "deepseek_spend_version",
    _tables,
    sql.Column("version", sql.Integer, primary_key=True, autoincrement=False),
)
_budgets = sql.Table(
    "deepseek_spend_budgets",
    _tables,
    sql.Column("id", sql.String(64), primary_key=True),
    sql.Column("name", sql.Text, nullable=False),
    sql.Column("currency", sql.String(3), nullable=False),
)
_workers = sql.Table(
    "deepseek_spend_workers",
    _tables,
    sql.Column("budget_id", sql.String(64), primary_key=True),
    sql.Column("worker", sql.String(32), primary_key=True),
    sql.Column("spent", sql.Double, nullable=False),
    sql.Column("reserved", sql.Double, nullable=False),
    sql.Column("progressed_at", sql.Double, nullable=False),
    sql.Column("expires_at", sql.Double, nullable=False),
)


def _sum(column: Any, *conditions: Any) -> Any:
    return sql.func.coalesce(sql.func.sum(sql.case((sql.and_(True, *conditions), column))), 0.0)


_is_own = _workers.c.worker == sql.bindparam("worker")
_is_live = _workers.c.expires_at > sql.bindparam("now")
_of_budget = _workers.c.budget_id == sql.bindparam("id")
_READ_TOTAL = sql.select(_sum(_workers.c.spent)).where(_of_budget)
_READ_WORKERS = sql.select(
    _sum(_workers.c.spent, _is_own),
    _sum(_workers.c.spent, ~_is_own),
    _sum(_workers.c.reserved, ~_is_own, _is_live),
    sql.func.coalesce(sql.func.max(sql.case((~_is_own, _workers.c.progressed_at))), 0.0),
).where(_of_budget)


def open_engine(given: object) -> sql.Engine:
    """Return a blocking engine for SQLite or PostgreSQL. This does not connect."""
    engine = _engine_for(given) if isinstance(given, str | sql.URL) else given
    if not isinstance(engine, sql.Engine) or engine.dialect.is_async:
        raise InvalidRequestError(
            "SpendStore needs a database URL or a SQLAlchemy Engine, with a blocking driver such "
            "as psycopg. It runs that in threads, so async calls are not held up."
        )
    if engine.dialect.name not in _UPSERTS:
        raise InvalidRequestError("SpendStore works on SQLite and PostgreSQL only.")
    return engine.execution_options(isolation_level=_ISOLATION[engine.dialect.name])


def _engine_for(given: str | sql.URL) -> sql.Engine:
    try:
        url = sql.make_url(given.strip() if isinstance(given, str) else given)
        if url.drivername == "postgres":  # as hosting services write it
            url = url.set(drivername="postgresql")
        if url.get_backend_name() != "sqlite":
            return sql.create_engine(url, pool_pre_ping=True)
        # One connection, which the threads take turns on, serves a database in memory too.
        options = {"check_same_thread": False, "timeout": DATABASE_SECONDS}
        return sql.create_engine(url, poolclass=sql.StaticPool, connect_args=options)
    except (sql.exc.ArgumentError, ValueError):  # their text may hold the password
        raise InvalidRequestError(
            "SpendStore cannot read this URL. Use one like sqlite:///spend.db or "
            "postgresql+psycopg://user:password@host/database."
        ) from None


@dataclass
class LockedBudget:
    """A budget as it stands, which no other worker can change until the transaction ends."""

    own_spent: float
    others: Totals
    update: Totals | None = None
    """Set this to write this worker's row."""


class Database:
    """One process's access to the tables. Every method blocks."""

    def __init__(self, engine: sql.Engine) -> None:
        self.address = str(engine.url)
        self._engine = engine
        self._worker = uuid.uuid4().hex
        self._has_tables = False
        # SQLite has one writer at a time, and a lock is fairer than its own sleeping.
        self._turns: AbstractContextManager[object] = (
            threading.Lock() if engine.dialect.name == "sqlite" else nullcontext()
        )
        self._upsert = _UPSERTS[engine.dialect.name]
        self._lock_budget = self._overwrite(_budgets, "name").returning(_budgets.c.currency)
        self._write_worker = self._overwrite(_workers, *Totals._fields, "expires_at")

    def total(self, name: str) -> float:
        with self._transaction() as connection:
            return float(connection.execute(_READ_TOTAL, {"id": _id_of(name)}).scalar_one())

    @contextmanager
    def locked(self, name: str, currency: str) -> Iterator[LockedBudget]:
        """Lock a budget, read it, and afterwards write this worker's row if that was asked for."""
        key, worker = _id_of(name), self._worker
        with self._transaction() as connection:
            values = {"id": key, "name": _readable(name), "currency": currency}
            kept_in = connection.execute(self._lock_budget, values).scalar_one()
            if kept_in != currency:
                raise InvalidRequestError(
                    f"This budget is kept in {kept_in}, but the call is priced in {currency}. One "
                    "name has one currency: set the model's currency, or use another name."
                )
            asked = {"id": key, "worker": worker, "now": time.time()}
            own_spent, *others = connection.execute(_READ_WORKERS, asked).one()
            budget = LockedBudget(own_spent, Totals(*others))
            yield budget
            if budget.update:
                row = {"budget_id": key, "worker": worker, **budget.update._asdict()}
                row["expires_at"] = time.time() + LEASE_SECONDS
                connection.execute(self._write_worker, row)

    def _overwrite(self, table: sql.Table, *columns: str) -> Any:
        insert = self._upsert(table)
        changes = {column: insert.excluded[column] for column in columns}
        return insert.on_conflict_do_update(index_elements=table.primary_key, set_=changes)

    @contextmanager
    def _transaction(self) -> Iterator[sql.Connection]:
        try:
            with self._turns, self._engine.connect() as connection:
                if not self._has_tables:
                    self._set_up(connection)
                with connection.begin():
                    yield connection
        except sql.exc.SQLAlchemyError as cause:
            detail = str(getattr(cause, "orig", cause)).partition("\n")[0]
            raise SpendStoreError(f"The spend store's database failed ({detail}).") from cause

    def _set_up(self, connection: sql.Connection) -> None:
        """Make the tables. Another worker can get in first with each, which costs one more try."""
        for tries_left in reversed(range(len(_tables.tables) + 1)):
            try:
                with connection.begin():
                    self._make_tables(connection)
                break
            except sql.exc.DBAPIError:
                if not tries_left:
                    raise
        self._has_tables = True

    def _make_tables(self, connection: sql.Connection) -> None:
        _versions.create(connection, checkfirst=True)
        version = connection.scalar(sql.select(sql.func.max(_versions.c.version)))
        if version is None:
            _tables.create_all(connection)
            first = self._upsert(_versions).on_conflict_do_nothing()
            connection.execute(first, {"version": _VERSION})
        elif version > _VERSION:
            raise SpendStoreError(
                f"The spend store's tables have version {version}, which a later release of "
                "langchain-deepseek-messages wrote. Upgrade this worker."
            )


def _id_of(name: str) -> str:
    """Return a key that any database takes, whatever the name's length and characters."""
    return hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()


def _readable(name: str) -> str:
    """Return the name for people who query the table, without what PostgreSQL refuses."""
    return name.encode(errors="backslashreplace").decode().replace("\0", r"\x00")
