"""The queue in which requests wait until a spend limit has room for what they may cost."""

from collections.abc import Callable
from dataclasses import dataclass

from .queue import Queue
from .slot import Grant, Slot

_INPUT_MARGIN = 1.25


@dataclass(frozen=True)
class Quote:
    """What is known of a request's cost before it is sent. Prices are for one token."""

    input_tokens: int
    max_tokens: int
    input_price: float
    output_price: float


class Reservation(Slot):
    def __init__(self, timeout: float, quote: Quote) -> None:
        super().__init__(timeout)
        self.quote = quote
        self.amount = 0.0


class Budget(Queue[Reservation]):
    """Admits requests while the money that is left covers all of those in flight.

    Reserving too much only makes a request wait. None is refused here: once the money is spent,
    all are admitted, to raise their own errors.
    """

    def __init__(self, money_left: Callable[[], float]) -> None:
        super().__init__()
        self._money_left = money_left
        self._reserved = 0.0
        self._replies = self._output_tokens = self._input_tokens = self._quoted_input_tokens = 0

    def note_reply(self, quote: Quote, input_tokens: int, output_tokens: int) -> None:
        with self.lock:
            self._replies += 1
            self._output_tokens += output_tokens
            self._input_tokens += input_tokens
            self._quoted_input_tokens += quote.input_tokens

    def _expected_cost(self, quote: Quote) -> float:
        """Start from `max_tokens`, and trust replies more as they come: short ones are first."""
        mean_output = self._output_tokens / max(self._replies, 1)
        output = min(quote.max_tokens, mean_output + quote.max_tokens / (self._replies + 1) ** 2)
        scale = max(_INPUT_MARGIN, self._input_tokens / max(self._quoted_input_tokens, 1))
        return quote.input_tokens * scale * quote.input_price + output * quote.output_price

    def _has_room(self, slot: Reservation) -> bool:
        left = self._money_left()
        fits = self._reserved + self._expected_cost(slot.quote) <= left
        return fits or left <= 0 or not self._holders

    def _admit(self, slot: Reservation, grant: Grant) -> None:
        super()._admit(slot, grant)
        slot.amount = self._expected_cost(slot.quote)
        self._reserved += slot.amount

    def _remove(self, slot: Reservation) -> None:
        super()._remove(slot)
        self._reserved, slot.amount = self._reserved - slot.amount, 0.0
