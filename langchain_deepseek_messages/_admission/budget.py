"""The queue in which requests wait until a spend limit has room for them (rule 2)."""

import math
from collections.abc import Mapping
from operator import attrgetter
from typing import NamedTuple

from .._flow.steps import Flow
from .._support.reporting import warn
from ..catalog import Currency
from ..errors import DeepSeekError, SettingsWarning, SpendLimitError
from .queue import Queue
from .ticket import Ticket


class Limit(NamedTuple):
    """How much may be spent under a budget. It is infinite if the budget only counts."""

    amount: float
    currency: Currency


class Claim(NamedTuple):
    """What a request asks of a budget."""

    amount: float
    """The most that the request can cost."""
    limit: float
    currency: str
    default_max_tokens: int | None = None
    """Its `max_tokens`, if the user never set that and it makes up most of the amount."""


class Budget(Queue):
    """Admits requests while the money that is left covers all that they can cost."""

    def __init__(self) -> None:
        super().__init__("share of the budget")
        self.rank: tuple[str, ...] = ()
        """Its place in an order that all workers agree on. It is empty unless they share it."""
        self.spent = 0.0
        self.reserved = 0.0
        self._claims: dict[Ticket, Claim] = {}
        self._loosest_claim = -math.inf  # no waiter fits while more than this is committed
        self._has_held_back = False
        self._has_warned = False

    def gate_inside(self, outer: "Budget") -> "Budget":
        """Return the queue in which requests wait for this budget before they ask `outer`."""
        return self

    def try_reserve(self, ticket: Ticket, claim: Claim) -> bool:
        with self.lock:
            self._claims[ticket] = claim
            return self.try_enter(ticket)

    def wait(self, ticket: Ticket) -> Flow[None]:
        yield from super().wait(ticket)
        max_tokens = self._claims[ticket].default_max_tokens
        if max_tokens and self._has_held_back and not self._has_warned:
            self._has_warned = True
            warn(
                "Calls are waiting for the budget, since each reserves the cost of the default "
                f"max_tokens, {max_tokens:,}. Set a lower max_tokens, and more will run at once.",
                SettingsWarning,
            )

    def check(self, claim: Claim) -> None:
        """Raise if the money is spent."""
        if (spent := self._total_spent) >= claim.limit:
            raise SpendLimitError(
                f"{spent:.6g} {claim.currency} is spent, and the limit is {claim.limit:g}."
            )

    def check_ahead(self, limit: Limit, *, will_upload: bool) -> Flow[None]:
        """Raise if the money is spent, before a call does any work."""
        self.check(Claim(0.0, *limit))
        yield from ()

    def charge(self, cost: float) -> None:
        """Add what a request has cost. Its reservation ends when it leaves."""
        with self.lock:
            self.spent += cost

    def flush(self) -> Flow[DeepSeekError | None]:
        """Wait until what has been charged is stored, and return the failure if it is not."""
        yield from ()
        return None

    def leave(self, ticket: Ticket) -> None:
        with self.lock:
            super().leave(ticket)
            self._claims.pop(ticket, None)

    @property
    def _total_spent(self) -> float:
        return self.spent

    @property
    def _total_reserved(self) -> float:
        return self.reserved

    def _has_room(self, ticket: Ticket) -> bool:
        """Once the money is spent every request is admitted, to raise its own error."""
        claim, reserved = self._claims[ticket], self._total_reserved
        left = claim.limit - self._total_spent
        return reserved + claim.amount <= left or not reserved or left <= 0

    def _next_with_room(self) -> Ticket | None:
        """Let a request that fits pass one that does not."""
        if self._has_room(self.waiting[0]):
            return self.waiting[0]
        self._has_held_back = True
        if self._total_spent + self._total_reserved > self._loosest_claim:
            return None  # which spares a batch of thousands a search after every reply
        ticket = next(filter(self._has_room, self.waiting), None)
        if ticket is None:
            self._loosest_claim = max(map(self._most_committed, self.waiting))
        return ticket

    def _most_committed(self, ticket: Ticket) -> float:
        """Return how much may be spent or reserved for this request still to fit."""
        claim = self._claims[ticket]
        return claim.limit - claim.amount

    def _enqueue(self, ticket: Ticket, held_up: set[Ticket]) -> None:
        with self.lock:
            self._loosest_claim = max(self._loosest_claim, self._most_committed(ticket))
            super()._enqueue(ticket, held_up)

    def _add_holder(self, ticket: Ticket) -> None:
        super()._add_holder(ticket)
        self.reserved += self._claims[ticket].amount

    def _remove_holder(self, ticket: Ticket) -> None:
        if ticket in self.holders:
            super()._remove_holder(ticket)
            self.reserved -= self._claims[ticket].amount
        if not self.holders:
            self.reserved = 0.0  # and not what rounding has left


def in_order(nested: Mapping[Budget, Limit]) -> dict[Budget, Limit]:
    """Put budgets, given outermost first, in the order in which a request takes them (rule 1).

    That is innermost first, so that one tenant's queue holds up no other tenant. But names can be
    nested either way round, which would deadlock. So shared budgets are taken last, by name, and
    each leaves a gate in its place.
    """
    limits: dict[Budget, Limit] = {}
    outer: Budget | None = None
    for budget, limit in nested.items():
        outer = budget.gate_inside(outer) if outer else budget
        limits[budget] = limits[outer] = limit
    order = list(reversed(limits))
    order.sort(key=attrgetter("rank"))
    return {budget: limits[budget] for budget in order}
