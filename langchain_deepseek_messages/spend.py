"""Adds up what calls cost, stops them at a limit, and holds them until prices are low."""

import asyncio
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from langchain_core.rate_limiters import BaseRateLimiter

from ._admission.budget import Budget, Limit, in_order
from ._flow import drivers
from ._support.forking import after_fork, importing
from ._support.reporting import logger
from .catalog import Currency, is_peak
from .errors import InvalidRequestError, SpendLimitError

if TYPE_CHECKING:
    from sqlalchemy import URL, Engine

__all__ = ["ModelSpend", "OffPeakLimiter", "Spend", "SpendStore", "track_spend"]

_HOUR = 3600
_LONGEST_SLEEP_SECONDS = 60.0  # since a machine that is suspended stops counting


@dataclass(frozen=True)
class ModelSpend:
    """What has been used of one model."""

    requests: int = 0
    input_tokens: int = 0
    """All input, cache reads included."""
    cache_read_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    """None if the model has no prices."""

    def __add__(self, other: "ModelSpend") -> "ModelSpend":
        costs = [cost for cost in (self.cost, other.cost) if cost is not None]
        return ModelSpend(
            self.requests + other.requests,
            self.input_tokens + other.input_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.output_tokens + other.output_tokens,
            sum(costs) if costs else None,
        )


class SpendStore:
    """Keeps named budgets in a SQL database, so that all workers share them.

    Make one, and pass it to `track_spend`. It connects, and makes its tables, when it is first
    used. A forked process may go on using it. It needs the `sql` extra.

    Args:
        url_or_engine: A SQLAlchemy URL or blocking `Engine`, for SQLite or PostgreSQL.
    """

    def __init__(self, url_or_engine: "str | URL | Engine") -> None:
        with importing:
            try:
                from ._admission.store.worker import Workers
            except ImportError as cause:
                advice = "SpendStore needs langchain-deepseek-messages with its `sql` extra."
                raise ImportError(advice) from cause
            self._workers = Workers(url_or_engine)  # which imports the driver

    def total(self, name: str) -> float:
        """Return what all workers have spent under a name, in that name's currency."""
        return drivers.run(self._workers.current().total(_checked(name)))

    async def atotal(self, name: str) -> float:
        """The async form of `total`."""
        return await drivers.arun(self._workers.current().total(_checked(name)))


def _checked(name: object) -> str:
    if not isinstance(name, str):
        raise InvalidRequestError(f"A budget's name must be a str, not {type(name).__name__}.")
    return name


class Spend:
    """The running totals of a `track_spend` block. They are estimates.

    Attributes:
        limit: As it was given.
        currency: That of the first call. Later calls are priced in it too.
        by_model: The tokens and cost, by the name of each model.
    """

    def __init__(self, limit: float | None) -> None:
        self.limit = limit
        self.currency: Currency | None = None
        self.by_model: dict[str, ModelSpend] = {}
        self._has_ended = False
        self._budget = Budget()
        self._stored_as: tuple[SpendStore, str] | None = None

    @property
    def total(self) -> float:
        """The cost of all the models that have prices."""
        return math.fsum(used.cost or 0 for used in list(self.by_model.values()))

    def __repr__(self) -> str:
        return (
            f"Spend(total={self.total:.6f}, currency={self.currency!r}, by_model={self.by_model})"
        )

    def _budget_in(self, currency: Currency) -> Budget | None:
        if self._stored_as:
            store, name = self._stored_as
            return store._workers.current().budget(name, currency)
        return None if self.limit is None else self._budget

    def _count(self, model: str, used: ModelSpend) -> None:
        with self._budget.lock:
            self.by_model[model] = self.by_model.get(model, ModelSpend()) + used


_open: ContextVar[tuple[Spend, ...]] = ContextVar("deepseek_spend", default=())


def _open_blocks() -> tuple[Spend, ...]:
    """A block that has ended may still be in the context of a task, or of a generator's caller."""
    return tuple(spend for spend in _open.get() if not spend._has_ended)


class OpenBlocks:
    """The `track_spend` blocks that are open now, as a call that begins in them needs them."""

    def __init__(self) -> None:
        self._blocks = _open_blocks()
        self.limits: dict[Budget, Limit] = {}
        """The budgets that each request must pass, in the order in which it takes them."""

    def find_limits(
        self, model: str, currency: Currency, prices_in: Callable[[Currency], object]
    ) -> None:
        """Fill in `limits`. A block that has no currency yet takes the call's."""
        if not self._blocks:
            return
        nested: dict[Budget, Limit] = {}
        for block in self._blocks:
            block.currency = block.currency or currency
            limit = Limit(math.inf if block.limit is None else float(block.limit), block.currency)
            if prices_in(limit.currency) is None:
                if block.limit is not None:
                    raise SpendLimitError(
                        f"A spend limit is set, but {model} has no prices in {limit.currency} at "
                        "this endpoint. Declare them in `models`."
                    )
            elif budget := block._budget_in(limit.currency):
                nested[budget] = min(limit, nested.get(budget, limit))  # a name may nest in itself
        self.limits = in_order(nested)

    def charge(
        self, model: str, used: ModelSpend, cost_in: Callable[[Currency], float | None]
    ) -> None:
        """Add what was used to every block and budget, at its cost in the currency of each."""
        for block in self._blocks:
            assert block.currency  # since `find_limits`
            block._count(model, replace(used, cost=cost_in(block.currency)))
        for budget, limit in self.limits.items():
            budget.charge(cost_in(limit.currency) or 0.0)


def _forget_reservations() -> None:
    for spend in _open.get():
        spend._budget = Budget()
        spend._budget.charge(spend.total)


after_fork(_forget_reservations)  # the parent's requests never end in the child


@contextmanager
def track_spend(
    limit: float | None = None, *, store: SpendStore | None = None, name: str | None = None
) -> Iterator[Spend]:
    """Add up every call that begins inside the block. Blocks can be nested.

    It follows LangChain's threads and asyncio's tasks. A thread that you start yourself is
    followed only if it runs in a copy of the context, as with `contextvars.copy_context().run`.

    Args:
        limit: Once the total reaches it, the next request raises `SpendLimitError`. A request
            that might pass it first waits for those in flight.
        store: Shares the budget with other blocks, in any process. The limit then applies to all
            that was ever spent under `name`, while the block's `total` stays its own.
        name: The budget's name in the store, such as a tenant and a month.
    """
    if limit is not None and math.isnan(limit):
        raise InvalidRequestError("limit must be a number.")
    if (store is None) != (name is None):
        raise InvalidRequestError("track_spend needs both store and name, or neither.")
    if store is not None and not isinstance(store, SpendStore):
        raise InvalidRequestError("store must be a SpendStore, such as SpendStore(url).")
    spend = Spend(limit)
    if store is not None:
        spend._stored_as = store, _checked(name)
    _open.set((*_open_blocks(), spend))
    try:
        yield spend
    finally:
        spend._has_ended = True
        _open.set(_open_blocks())  # no token: a generator may end this in another context


class OffPeakLimiter(BaseRateLimiter):
    """A `rate_limiter` that holds calls during DeepSeek's peak hours, when prices are doubled.

    LangChain asks it once, as a call begins. So give a long batch a `max_concurrency`.
    """

    def __init__(self) -> None:
        self._logged_end = 0.0

    def acquire(self, *, blocking: bool = True) -> bool:
        """Wait for off-peak prices or, unless `blocking`, only say whether they hold now."""
        while blocking and (seconds := self._seconds_to_sleep()):
            time.sleep(seconds)
        return blocking or not is_peak(time.time())

    async def aacquire(self, *, blocking: bool = True) -> bool:
        """The async form of `acquire`."""
        while blocking and (seconds := self._seconds_to_sleep()):  # noqa: ASYNC110
            await asyncio.sleep(seconds)
        return blocking or not is_peak(time.time())

    def _seconds_to_sleep(self) -> float:
        end = now = time.time()
        while is_peak(end):
            end += _HOUR - end % _HOUR
        if end > now and end != self._logged_end:  # once, however many calls wait
            self._logged_end = end
            until = datetime.fromtimestamp(end, UTC)
            logger.warning("Prices are at their peak, so calls wait until %s", f"{until:%H:%M} UTC")
        return min(end - now, _LONGEST_SLEEP_SECONDS)
