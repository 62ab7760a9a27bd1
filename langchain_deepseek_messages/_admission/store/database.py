"""The tables of a `SpendStore`. They are a stored format: a change needs a new version.

Each worker has one row for each name, with all that it has spent and all that it has reserved now.
Only that worker writes the row, and always whole. So a write can be repeated after any failure,
and nothing is counted twice.
"""

import hashlib
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, TypeVar

import sqlalchemy as sql
from sqlalchemy.dialects import postgresql

from ...errors import InvalidRequestError, SpendStoreError
from .engine import POSTGRES_CONNECTIONS, transaction

T = TypeVar("T")

LEASE_SECONDS = 60.0
_VERSION = 1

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
_READ_BUDGET = sql.select(
    sql.select(_budgets.c.currency).where(_budgets.c.id == sql.bindparam("id")).scalar_subquery(),
    _sum(_workers.c.spent, _is_own),
    _sum(_workers.c.spent, ~_is_own),
    _sum(_workers.c.reserved, ~_is_own, _is_live),
    sql.func.coalesce(sql.func.max(sql.case((~_is_own, _workers.c.progressed_at))), 0.0),
).where(_of_budget)


def _overwrite(table: sql.Table, *columns: str) -> sql.Insert:
    insert = postgresql.insert(table)
    changes = {column: insert.excluded[column] for column in columns}
    return insert.on_conflict_do_update(index_elements=table.primary_key, set_=changes)


class _Writes(NamedTuple):
    add_version: sql.Insert
    lock_budget: sql.Insert
    write_worker: sql.Insert


_WRITES = {
    "postgresql": _Writes(
        postgresql.insert(_versions).on_conflict_do_nothing(),
        _overwrite(_budgets, "name"),
        _overwrite(_workers, "spent", "reserved", "progressed_at", "expires_at"),
    ),
    # Every version of SQLite has these forms. Any of them locks the whole file.
    "sqlite": _Writes(
        _versions.insert().prefix_with("OR IGNORE"),
        _budgets.insert().prefix_with("OR IGNORE"),
        _workers.insert().prefix_with("OR REPLACE"),
    ),
}


class Totals(NamedTuple):
    spent: float = 0.0
    reserved: float = 0.0
    progressed_at: float = 0.0
    """When a request last made progress, by the wall clock."""


class LockedBudget(NamedTuple):
    """A budget as it stands, which no other worker can change until the transaction ends."""

    own_spent: float
    others: Totals


class Database:
    """One process's access to the tables. Every method blocks."""

    def __init__(self, engine: sql.Engine) -> None:
        is_sqlite = engine.dialect.name == "sqlite"
        self.address = str(engine.url)
        self.transactions_at_once = 1 if is_sqlite else POSTGRES_CONNECTIONS
        self._engine = engine
        self._writes = _WRITES[engine.dialect.name]
        self._worker = uuid.uuid4().hex
        self._has_tables = False
        # A transaction that is overdue may still be using SQLite's one connection.
        self._turns: AbstractContextManager[object] = (
            threading.Lock() if is_sqlite else nullcontext()
        )

    def total(self, name: str) -> float:
        def work(connection: sql.Connection) -> float:
            return float(connection.execute(_READ_TOTAL, {"id": _id_of(name)}).scalar_one())

        return self._run(work)

    def update(
        self, name: str, currency: str, decide: Callable[[LockedBudget], Totals | None]
    ) -> None:
        """Lock a budget, read it, and write this worker's row if `decide` returns one."""
        key, worker = _id_of(name), self._worker

        def work(connection: sql.Connection) -> None:
            values = {"id": key, "name": _readable(name), "currency": currency}
            connection.execute(self._writes.lock_budget, values)
            asked = {"id": key, "worker": worker, "now": time.time()}
            kept_in, own_spent, *others = connection.execute(_READ_BUDGET, asked).one()
            if kept_in != currency:
                raise InvalidRequestError(
                    f"This budget is kept in {kept_in}, but the call is priced in {currency}. One "
                    "name has one currency: set the model's currency, or use another name."
                )
            if totals := decide(LockedBudget(own_spent, Totals(*others))):
                row = {"budget_id": key, "worker": worker, **totals._asdict()}
                row["expires_at"] = time.time() + LEASE_SECONDS
                connection.execute(self._writes.write_worker, row)

        self._run(work)

    def _run(self, work: Callable[[sql.Connection], T]) -> T:
        try:
            with self._turns:
                if not self._has_tables:
                    self._set_up()
                return self._commit(work)
        except sql.exc.SQLAlchemyError as cause:
            detail = str(getattr(cause, "orig", cause)).partition("\n")[0]
            raise SpendStoreError(f"The spend store's database failed ({detail}).") from cause

    def _commit(self, work: Callable[[sql.Connection], T], *, may_repeat: bool = True) -> T:
        """Run a transaction. If its connection proves to be dead, repeat it on a new one."""
        try:
            with transaction(self._engine) as connection:
                return work(connection)
        except sql.exc.DBAPIError as error:
            if not (may_repeat and error.connection_invalidated):
                raise
        return self._commit(work, may_repeat=False)

    def _set_up(self) -> None:
        """Make the tables. Another worker can get in first with each, which costs one more try."""
        for tries_left in reversed(range(len(_tables.tables) + 1)):
            try:
                self._commit(self._make_tables)
                break
            except sql.exc.DBAPIError as error:
                if not (tries_left and "CREATE TABLE" in (error.statement or "")):
                    raise
        self._has_tables = True

    def _make_tables(self, connection: sql.Connection) -> None:
        _versions.create(connection, checkfirst=True)
        version = connection.scalar(sql.select(sql.func.max(_versions.c.version)))
        if version is None:
            _tables.create_all(connection)
            connection.execute(self._writes.add_version, {"version": _VERSION})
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
