"""What the requests of one call cost."""

import time

from .. import spend
from .._config.call_config import CallConfig
from .._response.reply import ModelReply
from .._wire.json import Json
from ..catalog import Currency, is_peak
from ..errors import SpendLimitError

_PARTS = ("input", "cache_read", "output")


class Bill:
    """Counts a call's requests, prices each at the moment it began, and tells `track_spend`."""

    def __init__(self, config: CallConfig) -> None:
        self._config = config
        self._trackers = spend._open.get()  # now, since a cancelled call may end in any context
        self._charges: list[tuple[Json, float]] = []

    def check_limits(self) -> None:
        for tracker in self._trackers:
            tracker.currency = currency = tracker.currency or self._config.settings.currency
            if tracker.limit is None:
                continue
            if self._config.prices_in(currency) is None:
                raise SpendLimitError(
                    f"A spend limit is set, but {self._config.model.name} has no prices in "
                    f"{currency} at this endpoint. Declare them in `models`."
                )
            if tracker.total >= tracker.limit:
                raise SpendLimitError(
                    f"{tracker.total:.6g} {currency} is spent, and the limit is {tracker.limit:g}."
                )

    def begin_request(self) -> float:
        self.check_limits()
        return time.time()

    def end_request(self, reply: ModelReply, began_at: float) -> None:
        """Add a request, however it ended, with the usage that the service had reported."""
        usage = reply.usage
        self._charges.append((usage, began_at))
        fresh, cached, output = _tokens(usage)
        for tracker in self._trackers:
            cost = self._cost(usage, began_at, tracker.currency or self._config.settings.currency)
            used = spend.ModelSpend(1, fresh + cached, cached, output, cost and sum(cost))
            tracker._add(self._config.model.name, used)

    def metadata(self) -> Json:
        """Return the fields of `response_metadata` that tell of the whole call."""
        currency, count = self._config.settings.currency, {"requests": len(self._charges)}
        prices = self._config.prices_in(currency)
        if prices is None or not self._charges:
            return count
        costs = [self._cost(usage, moment, currency) or () for usage, moment in self._charges]
        parts = dict(zip(_PARTS, map(sum, zip(*costs, strict=True)), strict=True))
        peak = "off_peak" in prices and any(is_peak(moment) for _, moment in self._charges)
        cost = {"total": sum(parts.values()), **parts, "currency": currency, "peak": peak}
        return {**count, "cost": cost}

    def price_of_a_miss(self) -> float | None:
        """Return how much more a token of the latest request cost uncached than cached."""
        one_of_each = {"input_tokens": 1, "cache_read_input_tokens": 1}
        cost = self._cost(one_of_each, self._charges[-1][1], self._config.settings.currency)
        return cost and cost[0] - cost[1]

    def _cost(
        self, usage: Json, moment: float, currency: Currency
    ) -> tuple[float, float, float] | None:
        prices = self._config.prices_in(currency)
        if prices is None:
            return None
        scale = (1.0 if is_peak(moment) else prices.get("off_peak", 1.0)) / 1e6
        fresh, cached, output = _tokens(usage)
        return (
            fresh * prices["input"] * scale,
            cached * prices["cache_read"] * scale,
            output * prices["output"] * scale,
        )


def _tokens(usage: Json) -> tuple[int, int, int]:
    fresh = usage.get("input_tokens", 0) + usage.get("cache_creation_input_tokens", 0)
    return fresh, usage.get("cache_read_input_tokens", 0), usage.get("output_tokens", 0)
