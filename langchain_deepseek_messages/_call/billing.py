"""What the requests of one call cost."""

from collections.abc import Callable

from .. import spend
from .._admission.budget import Budget, Claim
from .._config.call_config import CallConfig
from .._response.reply import ModelReply
from .._wire.json import Json
from ..catalog import Currency, is_peak
from ..errors import SpendLimitError
from .tokens import estimate_text

_INPUT_MARGIN = 1.25  # since the estimate of the input can be low
_PARTS = ("input", "cache_read", "output")
_ONE_OF_EACH = {"input_tokens": 1, "cache_read_input_tokens": 1, "output_tokens": 1}


class Bill:
    """Counts a call's requests, prices each at the moment it began, and tells `track_spend`."""

    def __init__(self, config: CallConfig) -> None:
        self._config = config
        self._trackers = spend._open_blocks()  # now, since a cancelled call may end in any context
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
            tracker._budget.check(Claim(0.0, float(tracker.limit), currency))

    def claims(self, count_input: Callable[[], int], max_tokens: int) -> dict[Budget, Claim]:
        """Return what a request asks of each budget, innermost first."""
        limits = [(each, each.limit) for each in self._trackers if each.limit is not None]
        input_tokens = count_input() if limits else 0
        return {
            tracker._budget: self._claim(float(limit), tracker.currency, input_tokens, max_tokens)
            for tracker, limit in reversed(limits)
        }

    def _claim(
        self, limit: float, currency: Currency | None, input_tokens: int, max_tokens: int
    ) -> Claim:
        """Use the peak prices, since nobody knows when the request will be sent."""
        currency = currency or self._config.settings.currency
        prices = self._config.prices_in(currency)
        assert prices is not None  # `check_limits` has seen to that
        scale = max(1.0, prices.get("off_peak", 1.0)) / 1e6
        for_input = input_tokens * _INPUT_MARGIN * prices["input"] * scale
        for_output = max_tokens * prices["output"] * scale
        is_default_to_blame = self._config.settings.max_tokens is None and for_output > for_input
        default = max_tokens if is_default_to_blame else None
        return Claim(for_input + for_output, limit, currency, default)

    def end_request(self, reply: ModelReply, began_at: float) -> None:
        """Add a request, however it ended."""
        usage = _billed_usage(reply)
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
        cost = self._cost(_ONE_OF_EACH, self._charges[-1][1], self._config.settings.currency)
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


def _billed_usage(reply: ModelReply) -> Json:
    """Return the usage, with an estimate of the output if the reply stopped before it was told."""
    if reply.has_final_usage or not reply.parts:
        return reply.usage
    arrived = estimate_text("".join(part.text for part in reply.parts))
    return {**reply.usage, "output_tokens": max(arrived, reply.usage.get("output_tokens", 0))}


def _tokens(usage: Json) -> tuple[int, int, int]:
    fresh = usage.get("input_tokens", 0) + usage.get("cache_creation_input_tokens", 0)
    return fresh, usage.get("cache_read_input_tokens", 0), usage.get("output_tokens", 0)
