"""The queue in which requests wait until a spend limit has room for what they may cost."""

import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from .queue import STANDSTILL_SECONDS, Queue
from .request_queue import RequestQueue
from .slot import Grant, Slot, State

_INPUT_MARGIN = 1.25


@dataclass(frozen=True)
class Quote:
    """What is known of a request's cost before it is sent. Prices are for one token."""

    input_tokens: int
    max_tokens: int
    input_price: float
    output_price: float


class Reservation(Slot):
    def __init__(self, timeout: float, quote: Quote, next_queue: RequestQueue) -> None:
        super().__init__(timeout)
        self.quote = quote
        self.next_queue = next_queue
        self.amount = 0.0
        self.used: tuple[int, int] | None = None
        """The input and output tokens of its reply, once that is whole."""


class _Forecast:
    """Expects of a request what the earlier ones of its batch have used."""

    def __init__(self) -> None:
        self.unfinished: deque[Reservation] = deque()
        self._replies = self._output = self._input = self._quoted_input = 0

    def learn(self) -> None:
        """Take replies in the order of their requests, since the short ones end first."""
        while self.unfinished and self.unfinished[0].state is State.OUTSIDE:
            if (ended := self.unfinished.popleft()).used:
                self._replies += 1
                self._quoted_input += ended.quote.input_tokens
                self._input += ended.used[0]
                self._output += ended.used[1]

    def cost(self, quote: Quote) -> float:
        """Start from `max_tokens`, and leave less of a margin as the replies grow in number."""
        count = self._replies
        likely = self._output / count * (1 + 2 / math.sqrt(count)) if count else 0.0
        output = min(quote.max_tokens, likely + quote.max_tokens / (count + 1) ** 1.5)
        scale = max(_INPUT_MARGIN, self._input / max(self._quoted_input, 1))
        return quote.input_tokens * scale * quote.input_price + output * quote.output_price


class Budget(Queue[Reservation]):
    """Admits requests while the money that is left covers all of those in flight.

    Reserving too much only makes a request wait. None is refused here: once the money is spent,
    all are admitted, to raise their own errors.
    """

    def __init__(self, money_left: Callable[[], float]) -> None:
        super().__init__()
        self._money_left = money_left
        self._reserved = 0.0
        self._forecast = _Forecast()

    def try_enter(self, slot: Reservation) -> bool:
        with self.lock:
            if not (self._holders or self._waiting):  # the next batch may be other work
                self._forecast = _Forecast()
            return super().try_enter(slot)

    def is_overdue(self, slot: Reservation) -> bool:
        stands_still = time.monotonic() - self.moved_at > slot.timeout + STANDSTILL_SECONDS
        return stands_still and slot.next_queue.is_overdue(slot)

    def _has_room(self, slot: Reservation) -> bool:
        left = self._money_left()
        fits = self._reserved + self._forecast.cost(slot.quote) <= left
        return fits or left <= 0 or not self._holders

    def _admit(self, slot: Reservation, grant: Grant) -> None:
        super()._admit(slot, grant)
        slot.amount = self._forecast.cost(slot.quote)
        self._reserved += slot.amount
        self._forecast.unfinished.append(slot)

    def _remove(self, slot: Reservation) -> None:
        super()._remove(slot)
        self._reserved, slot.amount = self._reserved - slot.amount, 0.0
        self._forecast.learn()
