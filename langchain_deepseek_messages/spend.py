"""Adds up what calls cost, and stops them at a limit."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from .catalog import Currency
from .errors import InvalidRequestError

__all__ = ["ModelSpend", "Spend", "track_spend"]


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
        self._lock = threading.RLock()

    @property
    def total(self) -> float:
        """The cost of all the models that have prices."""
        return math.fsum(used.cost or 0 for used in list(self.by_model.values()))

    def __repr__(self) -> str:
        return (
            f"Spend(total={self.total:.6f}, currency={self.currency!r}, by_model={self.by_model})"
        )

    def _add(self, model: str, used: ModelSpend) -> None:
        with self._lock:
            self.by_model[model] = self.by_model.get(model, ModelSpend()) + used


_open: ContextVar[tuple[Spend, ...]] = ContextVar("deepseek_spend", default=())


@contextmanager
def track_spend(limit: float | None = None) -> Iterator[Spend]:
    """Add up every request that is made inside the block. Blocks can be nested.

    It follows LangChain's threads and asyncio's tasks. A thread that you start yourself is
    followed only if it runs in a copy of the context, as with `contextvars.copy_context().run`.

    Args:
        limit: Once the total reaches it, the next request raises `SpendLimitError`.
    """
    if limit is not None and not limit >= 0:  # which refuses NaN too
        raise InvalidRequestError("limit must be a number, and not negative.")
    spend, outer = Spend(limit), _open.get()
    _open.set((*outer, spend))
    try:
        yield spend
    finally:
        _open.set(outer)  # a token could not be used if a generator ends this in another context
